{{/* Made by `make chart` from src/closeknit/install. Do not edit. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: closeknit-jobs
  labels:
    app.kubernetes.io/name: closeknit-jobs
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - batch
      apiVersions:
      - v1
      resources:
      - jobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - jobset.x-k8s.io
      apiVersions:
      - v1alpha2
      resources:
      - jobsets
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v1
      resources:
      - pytorchjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v2beta1
      resources:
      - mpijobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - trainer.kubeflow.org
      apiVersions:
      - v1alpha1
      resources:
      - trainjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - ray.io
      apiVersions:
      - v1
      resources:
      - rayjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - ray.io
      apiVersions:
      - v1
      resources:
      - rayclusters
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - ray.io
      apiVersions:
      - v1
      resources:
      - rayservices
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v1
      resources:
      - tfjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v1
      resources:
      - paddlejobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v1
      resources:
      - xgboostjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v1
      resources:
      - jaxjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - workload.codeflare.dev
      apiVersions:
      - v1beta2
      resources:
      - appwrappers
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - sparkoperator.k8s.io
      apiVersions:
      - v1beta2
      resources:
      - sparkapplications
      operations:
      - CREATE
      - UPDATE
{{- range .Values.jobKinds }}
    - apiGroups:
      - {{ splitList "/" .apiVersion | first }}
      apiVersions:
      - {{ splitList "/" .apiVersion | last }}
      resources:
      - {{ .plural }}
      operations:
      - CREATE
      - UPDATE
{{- end }}
  validations:
  - expression: variables.parents == variables.oldParents || variables.byOperator
    message: only a job's operator may make that job an owner, or end its ownership; leave metadata.ownerReferences
      alone
    reason: Forbidden
  - expression: oldObject == null || (size(variables.oldParents) > 0 && variables.byOperator) || oldObject
      == null || oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') == '' || object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('')
      != ''
    message: the label kueue.x-k8s.io/queue-name cannot be removed; to leave the queue, create the object
      again without the label
    reason: Forbidden
  - expression: 'oldObject == null || (size(variables.oldParents) > 0 && variables.byOperator) || !variables.queued
      || !({{ range .Values.jobKinds }}request.kind.kind == ''{{ .kind }}'' ? dyn(oldObject).?{{ replace "." ".?" .suspend }}.orValue(false) :
      {{ end }}oldObject.spec.?suspend.orValue(false) || oldObject.spec.?runPolicy.?suspend.orValue(false))
      || ({{ range .Values.jobKinds }}request.kind.kind == ''{{ .kind }}'' ? dyn(object).?{{ replace "." ".?" .suspend }}.orValue(false) : {{ end }}object.spec.?suspend.orValue(false)
      || object.spec.?runPolicy.?suspend.orValue(false))'
    message: this job is queued, and only its admission may resume it; leave it suspended, and run `closeknit
      why` to see why it waits
    reason: Forbidden
  - expression: 'oldObject == null || (size(variables.oldParents) > 0 && variables.byOperator) || ["closeknit.dev/injected"].all(key,
      object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]) && (object.metadata.?annotations[?''closeknit.dev/state''].orValue('''')
      == oldObject.metadata.?annotations[?''closeknit.dev/state''].orValue('''') || (({{ range .Values.jobKinds }}request.kind.kind
      == ''{{ .kind }}'' ? dyn(oldObject).?{{ replace "." ".?" .suspend }}.orValue(false) : {{ end }}oldObject.spec.?suspend.orValue(false)
      || oldObject.spec.?runPolicy.?suspend.orValue(false)) && ({{ range .Values.jobKinds }}request.kind.kind == ''{{ .kind }}''
      ? dyn(object).?{{ replace "." ".?" .suspend }}.orValue(false) : {{ end }}object.spec.?suspend.orValue(false) || object.spec.?runPolicy.?suspend.orValue(false))
      && object.metadata.?annotations[?''closeknit.dev/state''].orValue('''') == ''Queued''))'
    message: the annotations closeknit.dev/state and closeknit.dev/injected are closeknit's; leave them
      alone
    reason: Forbidden
  - expression: oldObject == null || (size(variables.oldParents) > 0 && variables.byOperator) || oldObject.metadata.?annotations[?'scheduling.k8s.io/topology-policy'].orValue('')
      == '' || object.metadata.?annotations[?'scheduling.k8s.io/topology-policy'].orValue('') != '' ||
      object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') != ''
    message: the annotation scheduling.k8s.io/topology-policy cannot be removed from a job that has no
      queue
    reason: Forbidden
  - expression: 'oldObject == null || (size(variables.oldParents) > 0 && variables.byOperator) || ({{ range .Values.jobKinds }}request.kind.kind
      == ''{{ .kind }}'' ? dyn(object).?{{ replace "." ".?" .suspend }}.orValue(false) : {{ end }}object.spec.?suspend.orValue(false)
      || object.spec.?runPolicy.?suspend.orValue(false)) || variables.queued || oldObject.metadata.?labels[?''kueue.x-k8s.io/queue-name''].orValue('''')
      != '''' || object.metadata.?labels[?''kueue.x-k8s.io/queue-name''].orValue('''') == '''''
    message: a running job cannot join a queue; suspend it first
    reason: Forbidden
  - expression: oldObject == null || (size(variables.oldParents) > 0 && variables.byOperator) || !variables.admitted
      || size(variables.oldTemplates) == 0 || !variables.oldTemplates.all(each, each.?spec.?schedulingGates.orValue([]).exists(gate,
      gate.name == 'kueue.x-k8s.io/topology')) || (size(variables.templates) > 0 && variables.templates.all(each,
      each.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'kueue.x-k8s.io/topology')))
    message: the gate kueue.x-k8s.io/topology must stay on every template of an admitted job
    reason: Forbidden
  - expression: oldObject == null || (size(variables.oldParents) > 0 && variables.byOperator) || !variables.admitted
      || variables.templates == variables.oldTemplates || ['update', 'patch'].exists(verb, authorizer.group(request.resource.group).resource(request.resource.resource).subresource('status').namespace(request.namespace).check(verb).allowed())
    message: an admitted job's pod templates cannot change; suspend it, and wait for it to stop
    reason: Forbidden
  - expression: oldObject == null || (size(variables.oldParents) > 0 && variables.byOperator) || request.kind.kind
      != 'RayService' || !variables.admitted || dyn(object).spec.rayClusterConfig == dyn(oldObject).spec.rayClusterConfig
      || ['update', 'patch'].exists(verb, authorizer.group(request.resource.group).resource(request.resource.resource).subresource('status').namespace(request.namespace).check(verb).allowed())
    message: KubeRay would start a second cluster, which has no quota; suspend the service first
    reason: Forbidden
  - expression: 'oldObject == null || (size(variables.oldParents) > 0 && variables.byOperator) || request.kind.kind
      != ''Job'' || !variables.queued || variables.admitted || ({{ range .Values.jobKinds }}request.kind.kind == ''{{ .kind }}''
      ? dyn(object).?{{ replace "." ".?" .suspend }}.orValue(false) : {{ end }}object.spec.?suspend.orValue(false) || object.spec.?runPolicy.?suspend.orValue(false))
      || dyn(object).spec.parallelism <= dyn(oldObject).spec.parallelism'
    message: this Job was already running when it was admitted, so its new pods would not wait for quota;
      suspend it before it grows
    reason: Forbidden
  matchConditions:
  - name: concerned
    expression: '!(request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:closeknit" && request.options.?fieldManager.orValue('''')
      == ''closeknit'') && (oldObject == null ? size(object.metadata.?ownerReferences.orValue([]).filter(owner,
      owner.kind in ["DaemonSet", "StatefulSet", "Job", "JobSet", "PyTorchJob", "MPIJob", "TrainJob",
      "RayJob", "RayCluster", "RayService", "TFJob", "PaddleJob", "XGBoostJob", "JAXJob", "AppWrapper"{{ range .Values.jobKinds }},
      "{{ .kind }}"{{ end }}])) > 0 && ((has(object.metadata.labels) && ["kueue.x-k8s.io/queue-name"].exists(key,
      key in object.metadata.labels)) || (has(object.metadata.annotations) && ["closeknit.dev/state",
      "closeknit.dev/injected", "scheduling.k8s.io/topology-policy"].exists(key, key in object.metadata.annotations)))
      : ((has(object.metadata.labels) && ["kueue.x-k8s.io/queue-name"].exists(key, key in object.metadata.labels))
      || (has(object.metadata.annotations) && ["closeknit.dev/state", "closeknit.dev/injected", "scheduling.k8s.io/topology-policy"].exists(key,
      key in object.metadata.annotations)) || (has(oldObject.metadata.labels) && ["kueue.x-k8s.io/queue-name"].exists(key,
      key in oldObject.metadata.labels)) || (has(oldObject.metadata.annotations) && ["closeknit.dev/state",
      "closeknit.dev/injected", "scheduling.k8s.io/topology-policy"].exists(key, key in oldObject.metadata.annotations))
      || size(oldObject.metadata.?ownerReferences.orValue([]).filter(owner, owner.kind in ["DaemonSet",
      "StatefulSet", "Job", "JobSet", "PyTorchJob", "MPIJob", "TrainJob", "RayJob", "RayCluster", "RayService",
      "TFJob", "PaddleJob", "XGBoostJob", "JAXJob", "AppWrapper"{{ range .Values.jobKinds }}, "{{ .kind }}"{{ end }}])) > 0)) &&
      !(request.userInfo.username.matches(''^system:serviceaccount:.*:.*kueue'') && [''update'', ''patch''].exists(verb,
      authorizer.group(''kueue.x-k8s.io'').resource(''workloads'').subresource(''status'').namespace('''').check(verb).allowed()))'
  variables:
  - name: parents
    expression: object.metadata.?ownerReferences.orValue([]).filter(owner, owner.kind in ["DaemonSet",
      "StatefulSet", "Job", "JobSet", "PyTorchJob", "MPIJob", "TrainJob", "RayJob", "RayCluster", "RayService",
      "TFJob", "PaddleJob", "XGBoostJob", "JAXJob", "AppWrapper"{{ range .Values.jobKinds }}, "{{ .kind }}"{{ end }}])
  - name: oldParents
    expression: 'oldObject == null ? [] : oldObject.metadata.?ownerReferences.orValue([]).filter(owner,
      owner.kind in ["DaemonSet", "StatefulSet", "Job", "JobSet", "PyTorchJob", "MPIJob", "TrainJob",
      "RayJob", "RayCluster", "RayService", "TFJob", "PaddleJob", "XGBoostJob", "JAXJob", "AppWrapper"{{ range .Values.jobKinds }},
      "{{ .kind }}"{{ end }}])'
  - name: byOperator
    expression: '(variables.parents + variables.oldParents).all(owner, [''update'', ''patch''].exists(verb,
      authorizer.group(owner.apiVersion.split(''/'')[0]).resource({"DaemonSet": "daemonsets", "StatefulSet":
      "statefulsets", "Job": "jobs", "JobSet": "jobsets", "PyTorchJob": "pytorchjobs", "MPIJob": "mpijobs",
      "TrainJob": "trainjobs", "RayJob": "rayjobs", "RayCluster": "rayclusters", "RayService": "rayservices",
      "TFJob": "tfjobs", "PaddleJob": "paddlejobs", "XGBoostJob": "xgboostjobs", "JAXJob": "jaxjobs",
      "AppWrapper": "appwrappers"{{ range .Values.jobKinds }}, "{{ .kind }}": "{{ .plural }}"{{ end }}}[owner.kind]).subresource(''status'').namespace(request.namespace).check(verb).allowed()))'
  - name: queued
    expression: oldObject.metadata.?annotations[?'closeknit.dev/state'].orValue('') != ''
  - name: templates
    expression: 'request.kind.kind == ''Job'' ? dyn([dyn(object).spec.template]) : request.kind.kind ==
      ''JobSet'' ? dyn(dyn(object).spec.?replicatedJobs.orValue([]).map(role, role.template.spec.template))
      : request.kind.kind == ''PyTorchJob'' ? dyn(dyn(object).spec.pytorchReplicaSpecs.map(role, dyn(object).spec.pytorchReplicaSpecs[role].template))
      : request.kind.kind == ''MPIJob'' ? dyn(dyn(object).spec.mpiReplicaSpecs.map(role, dyn(object).spec.mpiReplicaSpecs[role].template))
      : request.kind.kind == ''TrainJob'' ? dyn(dyn(object).spec.?runtimePatches.orValue([]).filter(patch,
      patch.manager == ''closeknit.dev/admission'')[?0].?trainingRuntimeSpec.?template.?spec.?replicatedJobs.orValue([]).map(role,
      role.template.spec.template)) : request.kind.kind == ''RayJob'' ? dyn((has(dyn(object).spec.rayClusterSpec)
      ? [dyn(object).spec.rayClusterSpec.headGroupSpec.template] + dyn(object).spec.rayClusterSpec.?workerGroupSpecs.orValue([]).map(group,
      group.template) : []) + (has(dyn(object).spec.submitterPodTemplate) ? [dyn(object).spec.submitterPodTemplate]
      : [])) : request.kind.kind == ''RayCluster'' ? dyn([dyn(object).spec.headGroupSpec.template] + dyn(object).spec.?workerGroupSpecs.orValue([]).map(group,
      group.template)) : request.kind.kind == ''RayService'' ? dyn([dyn(object).spec.rayClusterConfig.headGroupSpec.template]
      + dyn(object).spec.rayClusterConfig.?workerGroupSpecs.orValue([]).map(group, group.template)) :
      request.kind.kind == ''TFJob'' ? dyn(dyn(object).?spec.?tfReplicaSpecs.orValue({}).map(key,dyn(object).?spec.?tfReplicaSpecs.value()[key].?template.orValue({}))+[])
      : request.kind.kind == ''PaddleJob'' ? dyn(dyn(object).?spec.?paddleReplicaSpecs.orValue({}).map(key,dyn(object).?spec.?paddleReplicaSpecs.value()[key].?template.orValue({}))+[])
      : request.kind.kind == ''XGBoostJob'' ? dyn(dyn(object).?spec.?xgbReplicaSpecs.orValue({}).map(key,dyn(object).?spec.?xgbReplicaSpecs.value()[key].?template.orValue({}))+[])
      : request.kind.kind == ''JAXJob'' ? dyn(dyn(object).?spec.?jaxReplicaSpecs.orValue({}).map(key,dyn(object).?spec.?jaxReplicaSpecs.value()[key].?template.orValue({}))+[])
      : request.kind.kind == ''AppWrapper'' ? dyn(dyn(object).spec.components.filter(each, size(each.?podSetInfos.orValue([]))
      > 0).map(each, dyn({''spec'': each.podSetInfos[0], ''whole'': each}))) : request.kind.kind == ''SparkApplication''
      ? dyn([dyn(object).spec.driver, dyn(object).spec.executor].map(each, dyn({''spec'': each.?template.?spec.orValue({}),
      ''whole'': each}))) : {{ range .Values.jobKinds }}request.kind.kind == ''{{ .kind }}'' ? dyn({{ range .podSets }}{{ replace "@" "dyn(object)" (regexReplaceAll `\.\?(\w+\()` (regexReplaceAll `\.(\w+)\b` (regexReplaceAll `^(\w[\w.]*)\.\*([\w.]*)$` (regexReplaceAll `^(\w[\w.]*)\[\*\]([\w.]*)$` (regexReplaceAll `^(\w[\w.]*)$` .template `@.${1}.optMap(each,[each]).orValue([])`) `@.${1}.orValue([]).map(each,each${2}.orValue({}))`) `@.${1}.orValue({}).map(key,@.${1}.value()[key]${2}.orValue({}))`) `.?${1}`) `.${1}`) }}+{{ end }}[])
      : {{ end }}[]'
  - name: oldTemplates
    expression: 'request.kind.kind == ''Job'' ? dyn([dyn(oldObject).spec.template]) : request.kind.kind
      == ''JobSet'' ? dyn(dyn(oldObject).spec.?replicatedJobs.orValue([]).map(role, role.template.spec.template))
      : request.kind.kind == ''PyTorchJob'' ? dyn(dyn(oldObject).spec.pytorchReplicaSpecs.map(role, dyn(oldObject).spec.pytorchReplicaSpecs[role].template))
      : request.kind.kind == ''MPIJob'' ? dyn(dyn(oldObject).spec.mpiReplicaSpecs.map(role, dyn(oldObject).spec.mpiReplicaSpecs[role].template))
      : request.kind.kind == ''TrainJob'' ? dyn(dyn(oldObject).spec.?runtimePatches.orValue([]).filter(patch,
      patch.manager == ''closeknit.dev/admission'')[?0].?trainingRuntimeSpec.?template.?spec.?replicatedJobs.orValue([]).map(role,
      role.template.spec.template)) : request.kind.kind == ''RayJob'' ? dyn((has(dyn(oldObject).spec.rayClusterSpec)
      ? [dyn(oldObject).spec.rayClusterSpec.headGroupSpec.template] + dyn(oldObject).spec.rayClusterSpec.?workerGroupSpecs.orValue([]).map(group,
      group.template) : []) + (has(dyn(oldObject).spec.submitterPodTemplate) ? [dyn(oldObject).spec.submitterPodTemplate]
      : [])) : request.kind.kind == ''RayCluster'' ? dyn([dyn(oldObject).spec.headGroupSpec.template]
      + dyn(oldObject).spec.?workerGroupSpecs.orValue([]).map(group, group.template)) : request.kind.kind
      == ''RayService'' ? dyn([dyn(oldObject).spec.rayClusterConfig.headGroupSpec.template] + dyn(oldObject).spec.rayClusterConfig.?workerGroupSpecs.orValue([]).map(group,
      group.template)) : request.kind.kind == ''TFJob'' ? dyn(dyn(oldObject).?spec.?tfReplicaSpecs.orValue({}).map(key,dyn(oldObject).?spec.?tfReplicaSpecs.value()[key].?template.orValue({}))+[])
      : request.kind.kind == ''PaddleJob'' ? dyn(dyn(oldObject).?spec.?paddleReplicaSpecs.orValue({}).map(key,dyn(oldObject).?spec.?paddleReplicaSpecs.value()[key].?template.orValue({}))+[])
      : request.kind.kind == ''XGBoostJob'' ? dyn(dyn(oldObject).?spec.?xgbReplicaSpecs.orValue({}).map(key,dyn(oldObject).?spec.?xgbReplicaSpecs.value()[key].?template.orValue({}))+[])
      : request.kind.kind == ''JAXJob'' ? dyn(dyn(oldObject).?spec.?jaxReplicaSpecs.orValue({}).map(key,dyn(oldObject).?spec.?jaxReplicaSpecs.value()[key].?template.orValue({}))+[])
      : request.kind.kind == ''AppWrapper'' ? dyn(dyn(oldObject).spec.components.filter(each, size(each.?podSetInfos.orValue([]))
      > 0).map(each, dyn({''spec'': each.podSetInfos[0], ''whole'': each}))) : request.kind.kind == ''SparkApplication''
      ? dyn([dyn(oldObject).spec.driver, dyn(oldObject).spec.executor].map(each, dyn({''spec'': each.?template.?spec.orValue({}),
      ''whole'': each}))) : {{ range .Values.jobKinds }}request.kind.kind == ''{{ .kind }}'' ? dyn({{ range .podSets }}{{ replace "@" "dyn(oldObject)" (regexReplaceAll `\.\?(\w+\()` (regexReplaceAll `\.(\w+)\b` (regexReplaceAll `^(\w[\w.]*)\.\*([\w.]*)$` (regexReplaceAll `^(\w[\w.]*)\[\*\]([\w.]*)$` (regexReplaceAll `^(\w[\w.]*)$` .template `@.${1}.optMap(each,[each]).orValue([])`) `@.${1}.orValue([]).map(each,each${2}.orValue({}))`) `@.${1}.orValue({}).map(key,@.${1}.value()[key]${2}.orValue({}))`) `.?${1}`) `.${1}`) }}+{{ end }}[])
      : {{ end }}[]'
  - name: admitted
    expression: oldObject.metadata.?annotations[?'closeknit.dev/injected'].orValue('') != '' || (size(variables.oldParents)
      > 0 && variables.oldTemplates.exists(each, each.?spec.?schedulingGates.orValue([]).exists(gate,
      gate.name == 'kueue.x-k8s.io/topology')))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: closeknit-jobs
  labels:
    app.kubernetes.io/name: closeknit-jobs
spec:
  policyName: closeknit-jobs
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: closeknit-pods
  labels:
    app.kubernetes.io/name: closeknit-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods/resize
      operations:
      - UPDATE
  validations:
  - expression: oldObject == null || oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('')
      == '' || object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') != ''
    message: the label kueue.x-k8s.io/queue-name cannot be removed; to leave the queue, create the object
      again without the label
    reason: Forbidden
  - expression: variables.parents == variables.oldParents || variables.byOperator
    message: only a job's operator may make that job an owner, or end its ownership; leave metadata.ownerReferences
      alone
    reason: Forbidden
  - expression: '!(oldObject == null) || !((has(object.metadata.annotations) && ["kueue.x-k8s.io/workload",
      "closeknit.dev/node"].exists(key, key in object.metadata.annotations)) || (has(object.metadata.labels)
      && ["closeknit.dev/gang"].exists(key, key in object.metadata.labels))) || object.?spec.?schedulingGates.orValue([]).exists(gate,
      gate.name == ''kueue.x-k8s.io/admission'') || variables.parents.exists(owner, owner.kind in ["Job",
      "JobSet", "PyTorchJob", "MPIJob", "TrainJob", "RayJob", "RayCluster", "RayService", "TFJob", "PaddleJob",
      "XGBoostJob", "JAXJob", "AppWrapper", "SparkApplication"{{ range .Values.jobKinds }}, "{{ .kind }}"{{ end }}]) || (((has(object.metadata.labels)
      && ["workload.codeflare.dev/appwrapper", "sparkoperator.k8s.io/app-name"].exists(key, key in object.metadata.labels))
      || (object.metadata.?labels[?''kueue.x-k8s.io/queue-name''].orValue('''') == '''' && object.metadata.?ownerReferences.orValue([]).exists(owner,
      owner.apiVersion.contains(''.'')))) && object.metadata.?annotations[?''closeknit.dev/node''].orValue('''')
      == '''' && object.metadata.?labels[?''closeknit.dev/gang''].orValue('''') == '''' && !(has(object.metadata.labels)
      && ["kueue.x-k8s.io/managed"].exists(key, key in object.metadata.labels)))'
    message: a new pod cannot name a Workload or an admission; remove kueue.x-k8s.io/workload, closeknit.dev/node
      and closeknit.dev/gang
    reason: Forbidden
  - expression: '!(oldObject == null) || object.metadata.?annotations[?''kueue.x-k8s.io/workload''].orValue('''')
      != '''' || object.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == ''kueue.x-k8s.io/topology'')
      || object.metadata.?annotations[?''kueue.x-k8s.io/pod-group-name''].orValue('''') == '''''
    message: the annotation kueue.x-k8s.io/pod-group-name needs a label of the same name
    reason: Forbidden
  - expression: oldObject == null || (!oldObject.?spec.?schedulingGates.orValue([]).exists(gate, gate.name
      == 'kueue.x-k8s.io/topology') || object.?spec.?schedulingGates.orValue([]).exists(gate, gate.name
      == 'kueue.x-k8s.io/topology'))
    message: only closeknit may remove the gate kueue.x-k8s.io/topology, when the pod's turn comes
    reason: Forbidden
  - expression: oldObject == null || (!oldObject.?spec.?schedulingGates.orValue([]).exists(gate, gate.name
      == 'kueue.x-k8s.io/admission') || object.?spec.?schedulingGates.orValue([]).exists(gate, gate.name
      == 'kueue.x-k8s.io/admission'))
    message: only closeknit may remove the gate kueue.x-k8s.io/admission, when the pod's turn comes
    reason: Forbidden
  - expression: oldObject == null || (!oldObject.?spec.?schedulingGates.orValue([]).exists(gate, gate.name
      == 'kueue.x-k8s.io/elastic-job') || object.?spec.?schedulingGates.orValue([]).exists(gate, gate.name
      == 'kueue.x-k8s.io/elastic-job'))
    message: only closeknit may remove the gate kueue.x-k8s.io/elastic-job, when the pod's turn comes
    reason: Forbidden
  - expression: oldObject == null || (["kueue.x-k8s.io/podset", "closeknit.dev/gang", "closeknit.dev/volcano-job",
      "kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group", "batch.kubernetes.io/controller-uid",
      "controller-uid", "kueue.x-k8s.io/managed"].all(key, object.metadata.?labels[?key] == oldObject.metadata.?labels[?key])
      && ["kueue.x-k8s.io/workload", "closeknit.dev/node", "kueue.x-k8s.io/pod-group-name", "closeknit.dev/volcano-pod-group",
      "kueue.x-k8s.io/role-hash", "kueue.x-k8s.io/pod-group-total-count", "closeknit.dev/volcano-rank"].all(key,
      object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]))
    message: the labels and annotations that tie a pod to its job, group and node cannot change
    reason: Forbidden
  - expression: oldObject == null || (object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('')
      == oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') || oldObject.?spec.?schedulingGates.orValue([]).exists(gate,
      gate.name == 'kueue.x-k8s.io/topology'))
    message: only a pod that still waits may change its queue; create the pod again in the new queue
    reason: Forbidden
  - expression: oldObject == null || (!(size(variables.oldParents) > 0) || !has(oldObject.metadata.labels)
      || oldObject.metadata.labels.all(key, object.metadata.?labels[?key] == oldObject.metadata.?labels[?key])
      || variables.byOperator)
    message: a queued job's pod may gain labels, but not change or lose them
    reason: Forbidden
  - expression: oldObject == null || (request.?subResource.orValue('') == '' && object.spec.containers.map(each,
      each.?resources.?requests) == oldObject.spec.containers.map(each, each.?resources.?requests))
    message: a queued pod cannot be resized, since its quota would not follow; create it again with the
      new requests
    reason: Forbidden
  matchConditions:
  - name: concerned
    expression: '!(request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:closeknit" && request.options.?fieldManager.orValue('''')
      == ''closeknit'') && (object.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == ''kueue.x-k8s.io/topology'')
      || (has(object.metadata.labels) && ["kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/podset", "closeknit.dev/gang",
      "closeknit.dev/volcano-job", "kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group"].exists(key,
      key in object.metadata.labels)) || (has(object.metadata.annotations) && ["kueue.x-k8s.io/workload",
      "closeknit.dev/node", "kueue.x-k8s.io/pod-group-name", "closeknit.dev/volcano-pod-group"].exists(key,
      key in object.metadata.annotations)) || (oldObject != null && (oldObject.?spec.?schedulingGates.orValue([]).exists(gate,
      gate.name == ''kueue.x-k8s.io/topology'') || (has(oldObject.metadata.labels) && ["kueue.x-k8s.io/queue-name",
      "kueue.x-k8s.io/podset", "closeknit.dev/gang", "closeknit.dev/volcano-job", "kueue.x-k8s.io/pod-group-name",
      "scheduling.x-k8s.io/pod-group"].exists(key, key in oldObject.metadata.labels)) || (has(oldObject.metadata.annotations)
      && ["kueue.x-k8s.io/workload", "closeknit.dev/node", "kueue.x-k8s.io/pod-group-name", "closeknit.dev/volcano-pod-group"].exists(key,
      key in oldObject.metadata.annotations))))) && !(request.userInfo.username.matches(''^system:serviceaccount:.*:.*kueue'')
      && [''update'', ''patch''].exists(verb, authorizer.group(''kueue.x-k8s.io'').resource(''workloads'').subresource(''status'').namespace('''').check(verb).allowed()))'
  variables:
  - name: parents
    expression: object.metadata.?ownerReferences.orValue([]).filter(owner, owner.kind in ["DaemonSet",
      "StatefulSet", "Job", "JobSet", "PyTorchJob", "MPIJob", "TrainJob", "RayJob", "RayCluster", "RayService",
      "TFJob", "PaddleJob", "XGBoostJob", "JAXJob", "AppWrapper"{{ range .Values.jobKinds }}, "{{ .kind }}"{{ end }}])
  - name: oldParents
    expression: 'oldObject == null ? [] : oldObject.metadata.?ownerReferences.orValue([]).filter(owner,
      owner.kind in ["DaemonSet", "StatefulSet", "Job", "JobSet", "PyTorchJob", "MPIJob", "TrainJob",
      "RayJob", "RayCluster", "RayService", "TFJob", "PaddleJob", "XGBoostJob", "JAXJob", "AppWrapper"{{ range .Values.jobKinds }},
      "{{ .kind }}"{{ end }}])'
  - name: byOperator
    expression: '(variables.parents + variables.oldParents).all(owner, [''update'', ''patch''].exists(verb,
      authorizer.group(owner.apiVersion.split(''/'')[0]).resource({"DaemonSet": "daemonsets", "StatefulSet":
      "statefulsets", "Job": "jobs", "JobSet": "jobsets", "PyTorchJob": "pytorchjobs", "MPIJob": "mpijobs",
      "TrainJob": "trainjobs", "RayJob": "rayjobs", "RayCluster": "rayclusters", "RayService": "rayservices",
      "TFJob": "tfjobs", "PaddleJob": "paddlejobs", "XGBoostJob": "xgboostjobs", "JAXJob": "jaxjobs",
      "AppWrapper": "appwrappers"{{ range .Values.jobKinds }}, "{{ .kind }}": "{{ .plural }}"{{ end }}}[owner.kind]).subresource(''status'').namespace(request.namespace).check(verb).allowed()))'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: closeknit-pods
  labels:
    app.kubernetes.io/name: closeknit-pods
spec:
  policyName: closeknit-pods
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: closeknit-pod-makers
  labels:
    app.kubernetes.io/name: closeknit-pod-makers
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - deployments
      operations:
      - UPDATE
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - statefulsets
      operations:
      - UPDATE
    - apiGroups:
      - leaderworkerset.x-k8s.io
      apiVersions:
      - v1
      resources:
      - leaderworkersets
      operations:
      - UPDATE
    objectSelector:
      matchExpressions:
      - key: kueue.x-k8s.io/queue-name
        operator: Exists
  validations:
  - expression: oldObject == null || oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('')
      == '' || object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') != ''
    message: the label kueue.x-k8s.io/queue-name cannot be removed; to leave the queue, create the object
      again without the label
    reason: Forbidden
  - expression: '!(request.kind.kind == ''Deployment'' ? dyn([dyn(oldObject).spec.template]) : request.kind.kind
      == ''StatefulSet'' ? dyn([dyn(oldObject).spec.template]) : request.kind.kind == ''LeaderWorkerSet''
      ? dyn([''leaderTemplate'', ''workerTemplate''].filter(key, key in dyn(oldObject).spec.leaderWorkerTemplate).map(key,
      dyn(oldObject).spec.leaderWorkerTemplate[key])) : []).all(each, each.?metadata.?labels[?''kueue.x-k8s.io/queue-name''].orValue('''')
      != '''') || (request.kind.kind == ''Deployment'' ? dyn([dyn(object).spec.template]) : request.kind.kind
      == ''StatefulSet'' ? dyn([dyn(object).spec.template]) : request.kind.kind == ''LeaderWorkerSet''
      ? dyn([''leaderTemplate'', ''workerTemplate''].filter(key, key in dyn(object).spec.leaderWorkerTemplate).map(key,
      dyn(object).spec.leaderWorkerTemplate[key])) : []).all(each, each.?metadata.?labels[?''kueue.x-k8s.io/queue-name''].orValue('''')
      != '''')'
    message: the label kueue.x-k8s.io/queue-name must stay on its pod templates
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: closeknit-pod-makers
  labels:
    app.kubernetes.io/name: closeknit-pod-makers
spec:
  policyName: closeknit-pod-makers
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: closeknit-unqueued
  labels:
    app.kubernetes.io/name: closeknit-unqueued
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - apps
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - replicasets
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - replicationcontrollers
    - apiGroups:
      - apps
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - daemonsets
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - mpijobs
    objectSelector:
      matchExpressions:
      - key: kueue.x-k8s.io/queue-name
        operator: Exists
    matchPolicy: Exact
  validations:
  - expression: request.kind.kind != 'ReplicaSet' || ["kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/pod-group-name",
      "scheduling.x-k8s.io/pod-group"].exists(key, key in dyn(object).spec.?template.?metadata.?labels.orValue({}))
    message: this ReplicaSet has the queue label, but would run with no queue; put the label on spec.template.metadata
    reason: Forbidden
  - expression: request.kind.kind != 'ReplicationController' || ["kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/pod-group-name",
      "scheduling.x-k8s.io/pod-group"].exists(key, key in dyn(object).spec.?template.?metadata.?labels.orValue({}))
    message: this ReplicationController has the queue label, but would run with no queue; put the label
      on spec.template.metadata
    reason: Forbidden
  - expression: request.kind.kind != 'DaemonSet' || false
    message: this DaemonSet has the queue label, but would run with no queue; a DaemonSet's pods are never
      queued, so remove the label
    reason: Forbidden
  - expression: request.kind.kind != 'MPIJob' || false
    message: this MPIJob has the queue label, but would run with no queue; use mpi-operator's MPIJob,
      of kubeflow.org/v2beta1
    reason: Forbidden
  matchConditions:
  - name: concerned
    expression: '!has(object.metadata.ownerReferences) && object.metadata.?labels[?''kueue.x-k8s.io/queue-name''].orValue('''')
      != '''' && !(has(object.metadata.labels) && ["kueue.x-k8s.io/prebuilt-workload-name"].exists(key,
      key in object.metadata.labels)) && !(has(object.metadata.annotations) && ["kueue.x-k8s.io/prebuilt-workload-name"].exists(key,
      key in object.metadata.annotations))'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: closeknit-unqueued
  labels:
    app.kubernetes.io/name: closeknit-unqueued
spec:
  policyName: closeknit-unqueued
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: closeknit-queued-only
  labels:
    app.kubernetes.io/name: closeknit-queued-only
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - CREATE
    namespaceSelector:
      matchLabels:
        closeknit.dev/queued-only: 'true'
  validations:
  - expression: object.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'kueue.x-k8s.io/topology')
      || object.spec.?priority.orValue(0) < 0 || !((object.spec.containers + object.spec.?initContainers.orValue([])).exists(each,
      each.?resources.?limits.orValue({}).exists(name, ["/gpu", "/tpu", "/gaudi", "/neuron"].exists(suffix,
      name.endsWith(suffix)) && each.resources.limits[name] != '0')) || has(object.spec.resourceClaims))
    message: in this namespace, GPUs come only through a queue; give the job the label kueue.x-k8s.io/queue-name
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: closeknit-queued-only
  labels:
    app.kubernetes.io/name: closeknit-queued-only
spec:
  policyName: closeknit-queued-only
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: closeknit-kueue-lease
  labels:
    app.kubernetes.io/name: closeknit-kueue-lease
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - coordination.k8s.io
      apiVersions:
      - v1
      resources:
      - leases
      resourceNames:
      - c1f6bfd2.kueue.x-k8s.io
      operations:
      - CREATE
      - UPDATE
  validations:
  - expression: '[''update'', ''patch''].exists(verb, authorizer.group(''kueue.x-k8s.io'').resource(''workloads'').subresource(''status'').namespace('''').check(verb).allowed())'
    message: only Kueue may hold a Lease of this name
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: closeknit-kueue-lease
  labels:
    app.kubernetes.io/name: closeknit-kueue-lease
spec:
  policyName: closeknit-kueue-lease
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: closeknit-submitters
  labels:
    app.kubernetes.io/name: closeknit-submitters
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - batch
      apiVersions:
      - v1
      resources:
      - cronjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - replicasets
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - batch.volcano.sh
      apiVersions:
      - v1alpha1
      resources:
      - jobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - deployments
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - statefulsets
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - leaderworkerset.x-k8s.io
      apiVersions:
      - v1
      resources:
      - leaderworkersets
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - batch
      apiVersions:
      - v1
      resources:
      - jobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - jobset.x-k8s.io
      apiVersions:
      - v1alpha2
      resources:
      - jobsets
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v1
      resources:
      - pytorchjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v2beta1
      resources:
      - mpijobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - trainer.kubeflow.org
      apiVersions:
      - v1alpha1
      resources:
      - trainjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - ray.io
      apiVersions:
      - v1
      resources:
      - rayjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - ray.io
      apiVersions:
      - v1
      resources:
      - rayclusters
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - ray.io
      apiVersions:
      - v1
      resources:
      - rayservices
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v1
      resources:
      - tfjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v1
      resources:
      - paddlejobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v1
      resources:
      - xgboostjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - v1
      resources:
      - jaxjobs
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - workload.codeflare.dev
      apiVersions:
      - v1beta2
      resources:
      - appwrappers
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - sparkoperator.k8s.io
      apiVersions:
      - v1beta2
      resources:
      - sparkapplications
      operations:
      - CREATE
      - UPDATE
{{- range .Values.jobKinds }}
    - apiGroups:
      - {{ splitList "/" .apiVersion | first }}
      apiVersions:
      - {{ splitList "/" .apiVersion | last }}
      resources:
      - {{ .plural }}
      operations:
      - CREATE
      - UPDATE
{{- end }}
  validations:
  - expression: '((oldObject == null ? '''' : (request.kind.kind == ''CronJob'' ? dyn(oldObject).spec.jobTemplate
      : request.kind.kind in [''Deployment'', ''ReplicaSet''] ? dyn(oldObject).spec.template : dyn(oldObject)).?metadata.?annotations[?''closeknit.dev/submitted-by''].orValue(''''))
      == '''' && (request.kind.kind == ''CronJob'' ? dyn(object).spec.jobTemplate : request.kind.kind
      in [''Deployment'', ''ReplicaSet''] ? dyn(object).spec.template : dyn(object)).?metadata.?annotations[?''closeknit.dev/submitted-by''].orValue('''')
      == request.userInfo.username) || (request.kind.kind in [''CronJob'', ''Deployment'', ''ReplicaSet'']
      && (request.kind.kind == ''CronJob'' ? dyn(object).spec.jobTemplate : request.kind.kind in [''Deployment'',
      ''ReplicaSet''] ? dyn(object).spec.template : dyn(object)).?metadata.?annotations[?''closeknit.dev/submitted-by''].orValue('''')
      == '''') || (request.userInfo.username == ''system:kube-controller-manager'' || request.userInfo.?groups.orValue([]).exists(each,
      each in ["system:serviceaccounts:kube-system", "system:masters"])) || (request.kind.kind != ''Pod''
      && size(object.metadata.?ownerReferences.orValue([]).filter(owner, owner.kind in ["DaemonSet", "StatefulSet",
      "Job", "JobSet", "PyTorchJob", "MPIJob", "TrainJob", "RayJob", "RayCluster", "RayService", "TFJob",
      "PaddleJob", "XGBoostJob", "JAXJob", "AppWrapper"{{ range .Values.jobKinds }}, "{{ .kind }}"{{ end }}])) > 0 && object.metadata.?ownerReferences.orValue([]).filter(owner,
      owner.kind in ["DaemonSet", "StatefulSet", "Job", "JobSet", "PyTorchJob", "MPIJob", "TrainJob",
      "RayJob", "RayCluster", "RayService", "TFJob", "PaddleJob", "XGBoostJob", "JAXJob", "AppWrapper"{{ range .Values.jobKinds }},
      "{{ .kind }}"{{ end }}]).all(owner, [''update'', ''patch''].exists(verb, authorizer.group(owner.apiVersion.split(''/'')[0]).resource({"DaemonSet":
      "daemonsets", "StatefulSet": "statefulsets", "Job": "jobs", "JobSet": "jobsets", "PyTorchJob": "pytorchjobs",
      "MPIJob": "mpijobs", "TrainJob": "trainjobs", "RayJob": "rayjobs", "RayCluster": "rayclusters",
      "RayService": "rayservices", "TFJob": "tfjobs", "PaddleJob": "paddlejobs", "XGBoostJob": "xgboostjobs",
      "JAXJob": "jaxjobs", "AppWrapper": "appwrappers"{{ range .Values.jobKinds }}, "{{ .kind }}": "{{ .plural }}"{{ end }}}[owner.kind]).subresource(''status'').namespace(request.namespace).check(verb).allowed())))'
    message: the annotation closeknit.dev/submitted-by records who submitted it; leave it out of a new
      object, and do not change it
    reason: Forbidden
  matchConditions:
  - name: concerned
    expression: '(request.kind.kind == ''CronJob'' ? dyn(object).spec.jobTemplate : request.kind.kind
      in [''Deployment'', ''ReplicaSet''] ? dyn(object).spec.template : dyn(object)).?metadata.?annotations[?''closeknit.dev/submitted-by''].orValue('''')
      != (oldObject == null ? '''' : (request.kind.kind == ''CronJob'' ? dyn(oldObject).spec.jobTemplate
      : request.kind.kind in [''Deployment'', ''ReplicaSet''] ? dyn(oldObject).spec.template : dyn(oldObject)).?metadata.?annotations[?''closeknit.dev/submitted-by''].orValue(''''))
      && !(request.kind.kind == ''Pod'' ? object.metadata.?annotations[?''kueue.x-k8s.io/workload''].orValue('''')
      != '''' || (oldObject == null && !dyn(object).?spec.?schedulingGates.orValue([]).exists(gate, gate.name
      == ''kueue.x-k8s.io/topology'')) : request.kind.kind == ''StatefulSet'' && object.metadata.?labels[?''leaderworkerset.sigs.k8s.io/name''].orValue('''')
      != '''')'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: closeknit-submitters
  labels:
    app.kubernetes.io/name: closeknit-submitters
spec:
  policyName: closeknit-submitters
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: closeknit-probe
  labels:
    app.kubernetes.io/name: closeknit-probe
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - kueue.x-k8s.io
      apiVersions:
      - v1beta2
      resources:
      - workloads
      operations:
      - CREATE
      resourceNames:
      - closeknit-probe
  validations:
  - expression: 'false'
    message: the guards are in force for system:serviceaccount:{{ .Release.Namespace }}:closeknit
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: closeknit-probe
  labels:
    app.kubernetes.io/name: closeknit-probe
spec:
  policyName: closeknit-probe
  validationActions:
  - Deny

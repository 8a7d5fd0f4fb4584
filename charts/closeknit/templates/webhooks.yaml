{{/* Made by `make chart` from src/closeknit/install. Do not edit. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: closeknit
  annotations:
    closeknit.dev/job-kinds: {{ toJson .Values.jobKinds | quote }}
webhooks:
- name: jobs.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /jobs
  rules:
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
  matchConditions:
  - name: condition-1
    expression: '!(request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:closeknit" && request.options.?fieldManager.orValue('''')
      == ''closeknit'')'
  - name: condition-2
    expression: 'oldObject == null || (({{ range .Values.jobKinds }}request.kind.kind == ''{{ .kind }}'' ? dyn(oldObject).?{{ replace "." ".?" .suspend }}.orValue(false)
      : {{ end }}oldObject.spec.?suspend.orValue(false) || oldObject.spec.?runPolicy.?suspend.orValue(false))
      && !({{ range .Values.jobKinds }}request.kind.kind == ''{{ .kind }}'' ? dyn(object).?{{ replace "." ".?" .suspend }}.orValue(false) : {{ end }}object.spec.?suspend.orValue(false)
      || object.spec.?runPolicy.?suspend.orValue(false)))'
  - name: condition-3
    expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.kind in ["Job", "JobSet", "PyTorchJob",
      "MPIJob", "TrainJob", "RayJob", "RayCluster"])'
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/queue-name
      operator: Exists
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: policy-jobs.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /policy-jobs
  rules:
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
  matchConditions:
  - name: condition-1
    expression: object.metadata.?annotations[?'scheduling.k8s.io/topology-policy'].orValue('') != ''
  - name: condition-2
    expression: '!(request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:closeknit" && request.options.?fieldManager.orValue('''')
      == ''closeknit'')'
  - name: condition-3
    expression: 'oldObject == null || (({{ range .Values.jobKinds }}request.kind.kind == ''{{ .kind }}'' ? dyn(oldObject).?{{ replace "." ".?" .suspend }}.orValue(false)
      : {{ end }}oldObject.spec.?suspend.orValue(false) || oldObject.spec.?runPolicy.?suspend.orValue(false))
      && !({{ range .Values.jobKinds }}request.kind.kind == ''{{ .kind }}'' ? dyn(object).?{{ replace "." ".?" .suspend }}.orValue(false) : {{ end }}object.spec.?suspend.orValue(false)
      || object.spec.?runPolicy.?suspend.orValue(false)))'
  - name: condition-4
    expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.kind in ["Job", "JobSet", "PyTorchJob",
      "MPIJob", "TrainJob", "RayJob", "RayCluster"])'
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/queue-name
      operator: DoesNotExist
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: job-edits.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /job-edits
  rules:
  - apiGroups:
    - batch
    apiVersions:
    - v1
    resources:
    - jobs
    operations:
    - UPDATE
  - apiGroups:
    - jobset.x-k8s.io
    apiVersions:
    - v1alpha2
    resources:
    - jobsets
    operations:
    - UPDATE
  - apiGroups:
    - kubeflow.org
    apiVersions:
    - v1
    resources:
    - pytorchjobs
    operations:
    - UPDATE
  - apiGroups:
    - kubeflow.org
    apiVersions:
    - v2beta1
    resources:
    - mpijobs
    operations:
    - UPDATE
  - apiGroups:
    - trainer.kubeflow.org
    apiVersions:
    - v1alpha1
    resources:
    - trainjobs
    operations:
    - UPDATE
  - apiGroups:
    - ray.io
    apiVersions:
    - v1
    resources:
    - rayjobs
    operations:
    - UPDATE
  - apiGroups:
    - ray.io
    apiVersions:
    - v1
    resources:
    - rayclusters
    operations:
    - UPDATE
  - apiGroups:
    - ray.io
    apiVersions:
    - v1
    resources:
    - rayservices
    operations:
    - UPDATE
  - apiGroups:
    - kubeflow.org
    apiVersions:
    - v1
    resources:
    - tfjobs
    operations:
    - UPDATE
  - apiGroups:
    - kubeflow.org
    apiVersions:
    - v1
    resources:
    - paddlejobs
    operations:
    - UPDATE
  - apiGroups:
    - kubeflow.org
    apiVersions:
    - v1
    resources:
    - xgboostjobs
    operations:
    - UPDATE
  - apiGroups:
    - kubeflow.org
    apiVersions:
    - v1
    resources:
    - jaxjobs
    operations:
    - UPDATE
  - apiGroups:
    - workload.codeflare.dev
    apiVersions:
    - v1beta2
    resources:
    - appwrappers
    operations:
    - UPDATE
  - apiGroups:
    - sparkoperator.k8s.io
    apiVersions:
    - v1beta2
    resources:
    - sparkapplications
    operations:
    - UPDATE
{{- range .Values.jobKinds }}
  - apiGroups:
    - {{ splitList "/" .apiVersion | first }}
    apiVersions:
    - {{ splitList "/" .apiVersion | last }}
    resources:
    - {{ .plural }}
    operations:
    - UPDATE
{{- end }}
  matchConditions:
  - name: condition-1
    expression: '!(request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:closeknit" && request.options.?fieldManager.orValue('''')
      == ''closeknit'')'
  - name: condition-2
    expression: oldObject != null && !has(object.metadata.deletionTimestamp) && (object.spec != oldObject.spec
      || object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({}) || object.metadata.?annotations.orValue({})
      != oldObject.metadata.?annotations.orValue({}))
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/queue-name
      operator: Exists
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: pods.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /pods
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
  matchConditions:
  - name: condition-1
    expression: '!object.metadata.?annotations[?''kueue.x-k8s.io/workload''].hasValue()'
  - name: condition-2
    expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.kind in ["Job", "JobSet", "PyTorchJob",
      "MPIJob", "TrainJob", "RayJob", "RayCluster"])'
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/queue-name
      operator: Exists
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: coscheduled-pods.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /coscheduled-pods
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
  matchConditions:
  - name: condition-1
    expression: '!object.metadata.?annotations[?''kueue.x-k8s.io/workload''].hasValue()'
  - name: condition-2
    expression: 'true'
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  objectSelector:
    matchExpressions:
    - key: scheduling.x-k8s.io/pod-group
      operator: Exists
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: kueue-group-pods.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /kueue-group-pods
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
  matchConditions:
  - name: condition-1
    expression: '!object.metadata.?annotations[?''kueue.x-k8s.io/workload''].hasValue()'
  - name: condition-2
    expression: 'true'
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/pod-group-name
      operator: Exists
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: kueue-set-pods.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /kueue-set-pods
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
  matchConditions:
  - name: condition-1
    expression: '!object.metadata.?annotations[?''kueue.x-k8s.io/workload''].hasValue()'
  - name: condition-2
    expression: object.metadata.?annotations[?'kueue.x-k8s.io/pod-suspending-parent'].hasValue() && object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('')
      == ''
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  objectSelector:
    matchExpressions:
    - key: statefulset.kubernetes.io/pod-name
      operator: Exists
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: volcano-job-pods.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /volcano-job-pods
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
  matchConditions:
  - name: condition-1
    expression: '!object.metadata.?annotations[?''kueue.x-k8s.io/workload''].hasValue()'
  - name: condition-2
    expression: 'true'
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  objectSelector:
    matchExpressions:
    - key: closeknit.dev/volcano-job
      operator: Exists
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: volcano-group-pods.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /volcano-group-pods
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
  matchConditions:
  - name: condition-1
    expression: '!object.metadata.?annotations[?''kueue.x-k8s.io/workload''].hasValue()'
  - name: condition-2
    expression: object.metadata.?annotations[?'scheduling.k8s.io/group-name'].orValue('') != '' && object.metadata.?labels[?'volcano.sh/job-name'].orValue('')
      == ''
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/queue-name
      operator: Exists
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: plugin-pods.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /plugin-pods
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
  matchConditions:
  - name: condition-1
    expression: object.spec.?schedulerName.orValue('').matches('scheduler-plugins|coschedul')
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  objectSelector:
    matchExpressions:
    - key: scheduling.x-k8s.io/pod-group
      operator: Exists
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: owners.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /owners
  rules:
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
  matchConditions:
  - name: condition-1
    expression: oldObject == null || oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('')
      != object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('')
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/queue-name
      operator: Exists
    - key: leaderworkerset.sigs.k8s.io/name
      operator: DoesNotExist
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: owner-edits.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /owner-edits
  rules:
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
  matchConditions:
  - name: condition-1
    expression: oldObject != null && !has(object.metadata.deletionTimestamp) && (object.spec != oldObject.spec
      || object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({}) || object.metadata.?annotations.orValue({})
      != oldObject.metadata.?annotations.orValue({}))
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/queue-name
      operator: Exists
    - key: leaderworkerset.sigs.k8s.io/name
      operator: DoesNotExist
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: queued-cron-jobs.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /queued-cron-jobs
  rules:
  - apiGroups:
    - batch
    apiVersions:
    - v1
    resources:
    - cronjobs
    operations:
    - CREATE
    - UPDATE
  matchConditions:
  - name: condition-1
    expression: oldObject == null || object.spec != oldObject.spec
  - name: condition-2
    expression: '''kueue.x-k8s.io/queue-name'' in object.spec.jobTemplate.?metadata.?labels.orValue({})'
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: volcano-jobs.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /volcano-jobs
  rules:
  - apiGroups:
    - batch.volcano.sh
    apiVersions:
    - v1alpha1
    resources:
    - jobs
    operations:
    - CREATE
  matchConditions: []
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/queue-name
      operator: Exists
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: volcano-job-edits.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /volcano-job-edits
  rules:
  - apiGroups:
    - batch.volcano.sh
    apiVersions:
    - v1alpha1
    resources:
    - jobs
    operations:
    - UPDATE
  matchConditions:
  - name: condition-1
    expression: oldObject != null && !has(object.metadata.deletionTimestamp) && (object.spec != oldObject.spec
      || object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({}) || object.metadata.?annotations.orValue({})
      != oldObject.metadata.?annotations.orValue({}))
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/queue-name
      operator: Exists
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
- name: volcano-namespace-jobs.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /volcano-namespace-jobs
  rules:
  - apiGroups:
    - batch.volcano.sh
    apiVersions:
    - v1alpha1
    resources:
    - jobs
    operations:
    - CREATE
  matchConditions: []
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/queue-name
      operator: DoesNotExist
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
    matchLabels:
      closeknit.dev/volcano: 'true'
- name: volcano-namespace-pods.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /volcano-namespace-pods
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
  matchConditions:
  - name: condition-1
    expression: object.spec.?schedulerName.orValue('') == 'volcano'
  - name: condition-2
    expression: object.metadata.?labels[?'volcano.sh/job-name'].orValue('') == ''
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - closeknit-system
      - closeknit-verification
    matchLabels:
      closeknit.dev/volcano: 'true'
- name: cron-jobs.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /cron-jobs
  rules:
  - apiGroups:
    - batch
    apiVersions:
    - v1
    resources:
    - cronjobs
    operations:
    - CREATE
  matchConditions:
  - name: condition-1
    expression: '!has(object.metadata.ownerReferences) && object.metadata.?labels[?''kueue.x-k8s.io/queue-name''].orValue('''')
      != '''' && !(has(object.metadata.labels) && ["kueue.x-k8s.io/prebuilt-workload-name"].exists(key,
      key in object.metadata.labels)) && !(has(object.metadata.annotations) && ["kueue.x-k8s.io/prebuilt-workload-name"].exists(key,
      key in object.metadata.annotations))'
  - name: condition-2
    expression: '!(''kueue.x-k8s.io/queue-name'' in object.spec.jobTemplate.?metadata.?labels.orValue({}))
      && !["kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group"].exists(key, key in object.spec.jobTemplate.spec.template.?metadata.?labels.orValue({}))'
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/queue-name
      operator: Exists
- name: config.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /config
  rules:
  - apiGroups:
    - closeknit.dev
    apiVersions:
    - v1alpha1
    resources:
    - schedulerpolicies
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - kueue.x-k8s.io
    apiVersions:
    - v1beta2
    resources:
    - workloadpriorityclasses
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - kueue.x-k8s.io
    apiVersions:
    - v1beta2
    resources:
    - topologies
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - kueue.x-k8s.io
    apiVersions:
    - v1beta2
    resources:
    - resourceflavors
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - kueue.x-k8s.io
    apiVersions:
    - v1alpha1
    resources:
    - preemptionconfigs
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - kueue.x-k8s.io
    apiVersions:
    - v1beta2
    resources:
    - provisioningrequestconfigs
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - kueue.x-k8s.io
    apiVersions:
    - v1beta2
    resources:
    - admissionchecks
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - kueue.x-k8s.io
    apiVersions:
    - v1beta2
    resources:
    - cohorts
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - kueue.x-k8s.io
    apiVersions:
    - v1beta2
    resources:
    - clusterqueues
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - kueue.x-k8s.io
    apiVersions:
    - v1beta2
    resources:
    - localqueues
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - closeknit.dev
    apiVersions:
    - v1alpha1
    resources:
    - topologypolicies
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - closeknit.dev
    apiVersions:
    - v1alpha1
    resources:
    - bookings
    operations:
    - CREATE
    - UPDATE
  matchConditions:
  - name: condition-1
    expression: '!has(object.metadata.deletionTimestamp)'
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
- name: probe.closeknit.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: closeknit
      namespace: {{ quote .Release.Namespace }}
      port: 443
      path: /probe
  rules:
  - apiGroups:
    - kueue.x-k8s.io
    apiVersions:
    - v1beta2
    resources:
    - workloads
    operations:
    - CREATE
    - UPDATE
  matchConditions: []
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
  objectSelector:
    matchExpressions:
    - key: closeknit.dev/probe
      operator: Exists

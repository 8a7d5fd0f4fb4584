{{/* Made by `make chart` from src/closeknit/install. Do not edit. */}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: closeknit
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: closeknit
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit
  labels:
    app.kubernetes.io/name: closeknit
rules:
- apiGroups:
  - closeknit.dev
  resources:
  - schedulerpolicies
  - topologypolicies
  - bookings
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - namespaces
  - limitranges
  - persistentvolumes
  - persistentvolumeclaims
  - nodes
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  - podgroups
  verbs:
  - list
  - watch
- apiGroups:
  - node.k8s.io
  resources:
  - runtimeclasses
  verbs:
  - list
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainingruntimes
  - clustertrainingruntimes
  - trainjobs
  verbs:
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloadpriorityclasses
  - topologies
  - resourceflavors
  - preemptionconfigs
  - provisioningrequestconfigs
  - admissionchecks
  - cohorts
  - clusterqueues
  - localqueues
  - workloads
  verbs:
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - resourceclaimtemplates
  - resourceclaims
  - resourceslices
  verbs:
  - list
  - watch
- apiGroups:
  - resource.nvidia.com
  resources:
  - computedomains
  verbs:
  - list
  - watch
- apiGroups:
  - topology.node.k8s.io
  resources:
  - noderesourcetopologies
  verbs:
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  - mpijobs
  - tfjobs
  - paddlejobs
  - xgboostjobs
  - jaxjobs
  verbs:
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayjobs
  - rayclusters
  - rayservices
  verbs:
  - list
  - watch
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers
  verbs:
  - list
  - watch
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - list
  - watch
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - list
  - watch
- apiGroups:
  - batch.volcano.sh
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - list
  - watch
{{- range .Values.jobKinds }}
- apiGroups:
  - {{ splitList "/" .apiVersion | first }}
  resources:
  - {{ .plural }}
  verbs:
  - list
  - watch
{{- end }}
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - patch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - patch
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  - mpijobs
  - tfjobs
  - paddlejobs
  - xgboostjobs
  - jaxjobs
  verbs:
  - patch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - patch
- apiGroups:
  - ray.io
  resources:
  - rayjobs
  - rayclusters
  - rayservices
  verbs:
  - patch
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers
  verbs:
  - patch
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - patch
{{- range .Values.jobKinds }}
- apiGroups:
  - {{ splitList "/" .apiVersion | first }}
  resources:
  - {{ .plural }}
  verbs:
  - patch
{{- end }}
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - patch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  - mpijobs
  - tfjobs
  - paddlejobs
  - xgboostjobs
  - jaxjobs
  verbs:
  - get
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
- apiGroups:
  - ray.io
  resources:
  - rayjobs
  - rayclusters
  - rayservices
  verbs:
  - get
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers
  verbs:
  - get
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - get
{{- range .Values.jobKinds }}
- apiGroups:
  - {{ splitList "/" .apiVersion | first }}
  resources:
  - {{ .plural }}
  verbs:
  - get
{{- end }}
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  verbs:
  - get
  - create
  - patch
  - delete
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - provisioningrequests
  verbs:
  - list
  - watch
  - create
  - delete
- apiGroups:
  - ''
  resources:
  - podtemplates
  verbs:
  - create
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - jobs/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups/status
  verbs:
  - patch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - cohorts/status
  - clusterqueues/status
  - localqueues/status
  - admissionchecks/status
  - workloads/status
  verbs:
  - patch
- apiGroups:
  - closeknit.dev
  resources:
  - schedulerpolicies/status
  - bookings/status
  verbs:
  - patch
- apiGroups:
  - ray.io
  resources:
  - rayjobs/status
  verbs:
  - patch
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - list
  - watch
  resourceNames:
  - jobsets.jobset.x-k8s.io
  - trainjobs.trainer.kubeflow.org
  - pytorchjobs.kubeflow.org
  - mpijobs.kubeflow.org
  - rayjobs.ray.io
  - rayclusters.ray.io
  - rayservices.ray.io
  - tfjobs.kubeflow.org
  - paddlejobs.kubeflow.org
  - xgboostjobs.kubeflow.org
  - appwrappers.workload.codeflare.dev
  - sparkapplications.sparkoperator.k8s.io
{{- range .Values.jobKinds }}
  - {{ .plural }}.{{ splitList "/" .apiVersion | first }}
{{- end }}
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - get
  - list
  - watch
  - patch
  resourceNames:
  - clusterqueues.kueue.x-k8s.io
  - cohorts.kueue.x-k8s.io
  - localqueues.kueue.x-k8s.io
  - multikueueclusters.kueue.x-k8s.io
  - workloads.kueue.x-k8s.io
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues
  - resourceflavors
  - topologies
  verbs:
  - patch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - admissionchecks
  verbs:
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - list
  - watch
  resourceNames:
  - c1f6bfd2.kueue.x-k8s.io
- apiGroups:
  - ''
  resources:
  - nodes
  - namespaces
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - nodes/status
  verbs:
  - patch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - get
  resourceNames:
  - closeknit-verification
- apiGroups:
  - ''
  resources:
  - events
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  verbs:
  - get
  - patch
  resourceNames:
  - closeknit
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  verbs:
  - get
  resourceNames:
  - closeknit-jobs
  - closeknit-pods
  - closeknit-pod-makers
  - closeknit-unqueued
  - closeknit-queued-only
  - closeknit-kueue-lease
  - closeknit-submitters
  - closeknit-probe
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: closeknit
  labels:
    app.kubernetes.io/name: closeknit
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: closeknit
subjects:
- kind: ServiceAccount
  name: closeknit
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: closeknit
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: closeknit
rules:
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - get
  - patch
  resourceNames:
  - closeknit-webhook
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - patch
  resourceNames:
  - closeknit
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: closeknit
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: closeknit
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: closeknit
subjects:
- kind: ServiceAccount
  name: closeknit
  namespace: {{ quote .Release.Namespace }}

{{/* Made by `make chart` from src/closeknit/install. Do not edit. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit-queue-viewer
  labels:
    app.kubernetes.io/name: closeknit-queue-viewer
    closeknit.dev/aggregate-to-batch-user: 'true'
    rbac.authorization.k8s.io/aggregate-to-view: 'true'
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'
    rbac.authorization.k8s.io/aggregate-to-admin: 'true'
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - localqueues
  - workloads
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit-job-editor
  labels:
    app.kubernetes.io/name: closeknit-job-editor
    closeknit.dev/aggregate-to-batch-user: 'true'
    closeknit.dev/aggregate-to-batch-admin: 'true'
rules:
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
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
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - ray.io
  resources:
  - rayjobs
  - rayclusters
  - rayservices
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
{{- range .Values.jobKinds }}
- apiGroups:
  - {{ splitList "/" .apiVersion | first }}
  resources:
  - {{ .plural }}
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit-queue-editor
  labels:
    app.kubernetes.io/name: closeknit-queue-editor
    closeknit.dev/aggregate-to-batch-admin: 'true'
rules:
- apiGroups:
  - closeknit.dev
  resources:
  - schedulerpolicies
  - topologypolicies
  - bookings
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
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
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit-reader
  labels:
    app.kubernetes.io/name: closeknit-reader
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
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  verbs:
  - get
  resourceNames:
  - closeknit
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit-batch-user
  labels:
    app.kubernetes.io/name: closeknit-batch-user
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      closeknit.dev/aggregate-to-batch-user: 'true'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit-batch-admin
  labels:
    app.kubernetes.io/name: closeknit-batch-admin
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      closeknit.dev/aggregate-to-batch-admin: 'true'

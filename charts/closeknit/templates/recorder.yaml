{{/* Made by `make chart` from src/closeknit/install. Do not edit. */}}
{{- if .Values.recorder }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: closeknit-recorder
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: closeknit-recorder
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit-recorder
  labels:
    app.kubernetes.io/name: closeknit-recorder
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  - localqueues
  verbs:
  - list
  - watch
- apiGroups:
  - closeknit.dev
  resources:
  - bookings
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: closeknit-recorder
  labels:
    app.kubernetes.io/name: closeknit-recorder
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: closeknit-recorder
subjects:
- kind: ServiceAccount
  name: closeknit-recorder
  namespace: {{ quote .Release.Namespace }}
{{- end }}

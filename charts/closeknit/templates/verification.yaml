{{/* Made by `make chart` from src/closeknit/install. Do not edit. */}}
apiVersion: v1
kind: Namespace
metadata:
  name: closeknit-verification
  labels:
    app.kubernetes.io/name: closeknit-verification
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: closeknit-verification
  labels:
    app.kubernetes.io/name: closeknit-verification
value: -1000000
preemptionPolicy: Never
description: Tests of idle nodes, which give way to all other work.
---
apiVersion: v1
kind: Service
metadata:
  name: closeknit-verification
  namespace: closeknit-verification
  labels:
    app.kubernetes.io/name: closeknit-verification
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: closeknit-verification
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: closeknit
  namespace: closeknit-verification
  labels:
    app.kubernetes.io/name: closeknit
rules:
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - create
  - delete
- apiGroups:
  - ''
  resources:
  - services
  verbs:
  - get
  resourceNames:
  - closeknit-verification
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: closeknit
  namespace: closeknit-verification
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

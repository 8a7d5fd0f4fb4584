{{/* Made by `make chart` from src/closeknit/install. Do not edit. */}}
{{- if .Values.agent }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: closeknit-agent
  labels:
    app.kubernetes.io/name: closeknit-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - nodes/status
      operations:
      - UPDATE
  validations:
  - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
    message: an agent may write only to the Node that its token is bound to
    reason: Forbidden
  - expression: object.status.?conditions.orValue([]).filter(c, !(c.type in ["CloseknitFaulty", "CloseknitSuspect"]))
      == oldObject.status.?conditions.orValue([]).filter(c, !(c.type in ["CloseknitFaulty", "CloseknitSuspect"]))
      && dyn(object.status).all(k, k in ["conditions"] || (k in dyn(oldObject.status) && dyn(object.status)[k]
      == dyn(oldObject.status)[k])) && dyn(oldObject.status).all(k, k in ["conditions"] || k in dyn(object.status))
    message: an agent may change only the conditions CloseknitFaulty and CloseknitSuspect
    reason: Forbidden
  - expression: dyn(object.metadata).all(k, k in ["labels", "annotations", "managedFields"] || (k in dyn(oldObject.metadata)
      && dyn(object.metadata)[k] == dyn(oldObject.metadata)[k])) && dyn(oldObject.metadata).all(k, k in
      ["labels", "annotations", "managedFields"] || k in dyn(object.metadata)) && object.metadata.?labels.orValue({}).all(k,
      k in ["nvidia.com/gpu.clique", "closeknit.dev/nvlink-group-size", "closeknit.dev/gpus-per-numa-zone"]
      || (k in oldObject.metadata.?labels.orValue({}) && object.metadata.?labels.orValue({})[k] == oldObject.metadata.?labels.orValue({})[k]))
      && oldObject.metadata.?labels.orValue({}).all(k, k in ["nvidia.com/gpu.clique", "closeknit.dev/nvlink-group-size",
      "closeknit.dev/gpus-per-numa-zone"] || k in object.metadata.?labels.orValue({})) && object.metadata.?annotations.orValue({}).all(k,
      k in ["closeknit.dev/agent-state"] || (k in oldObject.metadata.?annotations.orValue({}) && object.metadata.?annotations.orValue({})[k]
      == oldObject.metadata.?annotations.orValue({})[k])) && oldObject.metadata.?annotations.orValue({}).all(k,
      k in ["closeknit.dev/agent-state"] || k in object.metadata.?annotations.orValue({}))
    message: an agent may change no metadata but its NVLink labels and closeknit.dev/agent-state
    reason: Forbidden
  matchConditions:
  - name: concerned
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:closeknit-agent'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: closeknit-agent
  labels:
    app.kubernetes.io/name: closeknit-agent
spec:
  policyName: closeknit-agent
  validationActions:
  - Deny
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: closeknit-agent
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: closeknit-agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit-agent
  labels:
    app.kubernetes.io/name: closeknit-agent
rules:
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - nodes/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: closeknit-agent
  labels:
    app.kubernetes.io/name: closeknit-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: closeknit-agent
subjects:
- kind: ServiceAccount
  name: closeknit-agent
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: closeknit-agent
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: closeknit-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: closeknit-agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: closeknit-agent
    spec:
      serviceAccountName: closeknit-agent
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: nvidia.com/gpu.present
                operator: Exists
            - matchExpressions:
              - key: feature.node.kubernetes.io/pci-10de.present
                operator: Exists
            - matchExpressions:
              - key: cloud.google.com/gke-accelerator
                operator: Exists
            - matchExpressions:
              - key: kubernetes.azure.com/accelerator
                operator: Exists
            - matchExpressions:
              - key: k8s.amazonaws.com/accelerator
                operator: Exists
            - matchExpressions:
              - key: closeknit.dev/agent
                operator: Exists
      tolerations:
      - operator: Exists
      containers:
      - name: agent
        image: {{ toJson .Values.image }}
        command:
        - closeknit
        - agent
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: NVIDIA_VISIBLE_DEVICES
          value: all
        - name: NVIDIA_DRIVER_CAPABILITIES
          value: utility
        resources:
          requests:
            cpu: 10m
            memory: 96Mi
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
            add:
            - SYSLOG
        volumeMounts:
        - name: scratch
          mountPath: /tmp
      volumes:
      - name: scratch
        emptyDir:
          medium: Memory
          sizeLimit: 1Mi
{{- if .Values.agentRuntimeClassName }}
      runtimeClassName: {{ toJson .Values.agentRuntimeClassName }}
{{- end }}
{{- end }}

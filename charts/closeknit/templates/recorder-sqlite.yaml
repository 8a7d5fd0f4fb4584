{{/* Made by `make chart` from src/closeknit/install. Do not edit. */}}
{{- if and .Values.recorder (not .Values.recorderDatabaseSecret) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: closeknit-recorder
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: closeknit-recorder
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: {{ toJson .Values.recorderStorage }}
{{- if .Values.recorderStorageClassName }}
  storageClassName: {{ toJson .Values.recorderStorageClassName }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: closeknit-recorder
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: closeknit-recorder
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: closeknit-recorder
  template:
    metadata:
      labels:
        app.kubernetes.io/name: closeknit-recorder
    spec:
      serviceAccountName: closeknit-recorder
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
        fsGroup: 65532
      containers:
      - name: recorder
        image: {{ toJson .Values.image }}
        command:
        - closeknit
        - record
        env:
        - name: CLOSEKNIT_DATABASE
          value: /var/lib/closeknit/history.db
        - name: TMPDIR
          value: /var/lib/closeknit
        resources:
          requests:
            cpu: 50m
            memory: 256Mi
          limits:
            memory: 2Gi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: history
          mountPath: /var/lib/closeknit
      volumes:
      - name: history
        persistentVolumeClaim:
          claimName: closeknit-recorder
{{- end }}

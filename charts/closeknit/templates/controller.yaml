{{/* Made by `make chart` from src/closeknit/install. Do not edit. */}}
apiVersion: v1
kind: Service
metadata:
  name: closeknit
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: closeknit
spec:
  selector:
    app.kubernetes.io/name: closeknit
  ports:
  - name: webhook
    port: 443
    targetPort: webhook
  - name: http
    port: 8080
    targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: closeknit
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: closeknit
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: closeknit
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: closeknit
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: closeknit
spec:
  replicas: {{ toJson .Values.replicas }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: closeknit
  template:
    metadata:
      labels:
        app.kubernetes.io/name: closeknit
    spec:
      serviceAccountName: closeknit
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      priorityClassName: {{ toJson .Values.priorityClassName }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 50
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: closeknit
          - weight: 50
            podAffinityTerm:
              topologyKey: topology.kubernetes.io/zone
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: closeknit
      containers:
      - name: closeknit
        image: {{ toJson .Values.image }}
        command:
        - closeknit
        - serve
        - --listen=:8080
        env:
        - name: CLOSEKNIT_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        - name: CLOSEKNIT_JOB_KINDS
          value: {{ toJson .Values.jobKinds | quote }}
{{- if .Values.recorderDatabaseSecret }}
        - name: CLOSEKNIT_DATABASE
          valueFrom:
            secretKeyRef:
              name: {{ toJson .Values.recorderDatabaseSecret }}
              key: url
              optional: true
{{- end }}
        ports:
        - name: webhook
          containerPort: 9443
        - name: http
          containerPort: 8080
        startupProbe:
          httpGet:
            path: /healthz
            port: http
          timeoutSeconds: 5
          periodSeconds: 2
          failureThreshold: 60
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
          timeoutSeconds: 5
          periodSeconds: 2
        livenessProbe:
          httpGet:
            path: /healthz
            port: http
          timeoutSeconds: 5
          periodSeconds: 10
          failureThreshold: 6
        lifecycle:
          preStop:
            sleep:
              seconds: 5
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: scratch
          mountPath: /tmp
      volumes:
      - name: scratch
        emptyDir:
          medium: Memory
          sizeLimit: 1Mi

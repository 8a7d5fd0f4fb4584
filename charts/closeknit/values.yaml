# Of every pod. Build it with the Dockerfile.
image: closeknit:0.1.0

# Such as [{name: registry}].
imagePullSecrets: []

# False where the cluster has Kueue's own CRDs.
kueueCRDs: true

# Whether to run the health agent on GPU nodes.
agent: true

# The RuntimeClass that gives the agent nvidia-smi: nvidia, under GPU Operator 25.10.
agentRuntimeClassName: ''

# One schedules, and all answer the webhook.
replicas: 2

# Of each replica. A CPU limit would slow the webhook.
resources:
  requests:
    cpu: 500m
    memory: 512Mi
  limits:
    memory: 4Gi

# Where the controller and the recorder may run.
nodeSelector: {}

# The controller's and the recorder's.
tolerations: []

# The controller's, such as system-cluster-critical.
priorityClassName: ''

# Whether to keep a history of jobs, for `closeknit usage`.
recorder: false

# The size of the volume for its SQLite file.
recorderStorage: 10Gi

# That volume's, if not the default.
recorderStorageClassName: ''

# A Secret whose key `url` names a PostgreSQL database, to use in place of the volume.
# The dashboard's Usage page works only with this.
recorderDatabaseSecret: ''

# The spec of a JobKind for each in-house kind of job.
jobKinds: []

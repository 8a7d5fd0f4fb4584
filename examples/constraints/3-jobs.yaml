# The racks' counts may differ by one at most.
apiVersion: batch/v1
kind: Job
metadata:
  name: even
  labels: {kueue.x-k8s.io/queue-name: mixed}
spec:
  parallelism: 4
  completions: 4
  template:
    spec:
      restartPolicy: Never
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: example.com/rack
        whenUnsatisfiable: DoNotSchedule
        labelSelector: {matchLabels: {job-name: even}}
      containers:
      - name: main
        image: example.com/trainer
        resources: {limits: {nvidia.com/gpu: 1}}
---
# No two of its pods share a node.
apiVersion: batch/v1
kind: Job
metadata:
  name: apart
  labels: {kueue.x-k8s.io/queue-name: mixed}
spec:
  parallelism: 4
  completions: 4
  template:
    spec:
      restartPolicy: Never
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: {job-name: apart}}
      containers:
      - name: main
        image: example.com/trainer
        resources: {limits: {nvidia.com/gpu: 1}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: three-gpus}
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly: {deviceClassName: gpu.nvidia.com, count: 3}
---
# Each pod claims three GPUs.
apiVersion: batch/v1
kind: Job
metadata:
  name: claims
  labels: {kueue.x-k8s.io/queue-name: mixed}
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: three-gpus}]
      containers:
      - name: main
        image: example.com/trainer
        resources: {claims: [{name: gpus}]}

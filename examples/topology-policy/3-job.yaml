# No queue, flavor or Topology: the annotation alone makes it a gang.
apiVersion: batch/v1
kind: Job
metadata:
  name: eight-by-eight
  annotations:
    scheduling.k8s.io/topology-policy: nvlink-first
spec:
  completionMode: Indexed
  parallelism: 8
  completions: 8
  backoffLimitPerIndex: 6
  maxFailedIndexes: 0
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/trainer
        resources: {limits: {nvidia.com/gpu: 8}}

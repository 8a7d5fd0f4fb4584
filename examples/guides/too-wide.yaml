# Twenty nodes in one rack, which is more than any rack of ../nvl72 has.
apiVersion: batch/v1
kind: Job
metadata:
  name: too-wide
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 20
  completions: 20
  backoffLimitPerIndex: 6
  maxFailedIndexes: 0
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/trainer
        resources: {limits: {nvidia.com/gpu: 4}}

# Four nodes in one rack. The guides use it on the nodes and queues of ../nvl72.
apiVersion: batch/v1
kind: Job
metadata:
  name: small
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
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

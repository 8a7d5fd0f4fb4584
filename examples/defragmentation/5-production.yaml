# 512 GPUs, as eight racks of 16 nodes. It has the quota, and 520 GPUs are free.
apiVersion: batch/v1
kind: Job
metadata:
  name: frontier
  labels:
    kueue.x-k8s.io/queue-name: flagship
    kueue.x-k8s.io/priority-class: flagship
spec:
  completionMode: Indexed
  parallelism: 128
  completions: 128
  backoffLimitPerIndex: 6
  maxFailedIndexes: 0
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-slice-required-topology: example.com/rack
        kueue.x-k8s.io/podset-slice-size: "16"
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/trainer
        resources: {limits: {nvidia.com/gpu: 4}}

# Volcano's PodGroup over a batch Job's pods. They opt in by the queue label on their template.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: group}
spec:
  minMember: 4
  networkTopology: {mode: hard, highestTierName: rack}
---
apiVersion: batch/v1
kind: Job
metadata: {name: members}
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    metadata:
      labels: {kueue.x-k8s.io/queue-name: kinds}
      annotations: {scheduling.k8s.io/group-name: group}
    spec:
      schedulerName: volcano
      restartPolicy: Never
      containers:
      - name: train
        image: example.com/train:1
        resources: {limits: {nvidia.com/gpu: 8}}

# Volcano's Job, as its own controller runs it. Only the queue label is new: see docs/volcano.md.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: volcano
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  schedulerName: volcano
  networkTopology: {mode: hard, highestTierAllowed: 1}
  policies:
  - {event: PodEvicted, action: RestartJob}
  tasks:
  - name: master
    replicas: 1
    template: &template
      spec:
        restartPolicy: Never
        containers:
        - name: train
          image: example.com/train:1
          resources: {limits: {nvidia.com/gpu: 8}}
  - name: worker
    replicas: 3
    template: *template

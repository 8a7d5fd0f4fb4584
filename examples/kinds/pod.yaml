# Eviction deletes it, and nothing makes it again.
apiVersion: v1
kind: Pod
metadata:
  name: pod
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  restartPolicy: Never
  containers:
  - {name: main, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 8}}}

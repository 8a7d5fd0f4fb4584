# Inference on spare capacity: each pod is queued alone, and gives way to training.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: deployment
  labels:
    kueue.x-k8s.io/queue-name: kinds
    kueue.x-k8s.io/priority-class: spare-capacity
spec:
  replicas: 4
  selector: {matchLabels: {app: deployment}}
  template:
    metadata:
      labels: {app: deployment}
    spec:
      containers:
      - {name: main, image: example.com/server, resources: {limits: {nvidia.com/gpu: 8}}}

# Kueue's pod group: a name and a size on each pod.
apiVersion: v1
kind: List
items:
- &pod
  apiVersion: v1
  kind: Pod
  metadata: &metadata
    name: pod-group-0
    labels:
      kueue.x-k8s.io/queue-name: kinds
      kueue.x-k8s.io/pod-group-name: pod-group
    annotations:
      kueue.x-k8s.io/pod-group-total-count: "4"
      kueue.x-k8s.io/podset-required-topology: example.com/rack
  spec:
    restartPolicy: Never
    containers:
    - {name: main, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 8}}}
- {<<: *pod, metadata: {<<: *metadata, name: pod-group-1}}
- {<<: *pod, metadata: {<<: *metadata, name: pod-group-2}}
- {<<: *pod, metadata: {<<: *metadata, name: pod-group-3}}

# Two gangs, lws-0 and lws-1: each is a leader and its worker in one rack.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: lws
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    leaderTemplate: &template
      metadata:
        annotations:
          kueue.x-k8s.io/podset-required-topology: example.com/rack
          kueue.x-k8s.io/podset-group-name: group
      spec:
        containers:
        - {name: main, image: example.com/server, resources: {limits: {nvidia.com/gpu: 8}}}
    workerTemplate: *template

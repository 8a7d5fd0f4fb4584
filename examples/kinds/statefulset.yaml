# One gang. With the default OrderedReady, its room is booked whole and its pods start in turn.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: statefulset
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  replicas: 4
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: statefulset}}
  template:
    metadata:
      labels: {app: statefulset}
      annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
    spec:
      containers:
      - {name: main, image: example.com/server, resources: {limits: {nvidia.com/gpu: 8}}}

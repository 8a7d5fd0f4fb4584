# Four executors in one rack, and a driver with no GPU.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: spark
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  type: Scala
  mode: cluster
  sparkVersion: 4.0.0
  image: example.com/trainer
  mainApplicationFile: local:///opt/train.jar
  driver: {cores: 1, memory: 2g}
  executor:
    instances: 4
    cores: 8
    memory: 64g
    gpu: {name: nvidia.com/gpu, quantity: 8}
    annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}

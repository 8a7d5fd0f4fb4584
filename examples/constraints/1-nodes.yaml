# Two racks of two nodes with a device plugin, and two nodes whose GPUs a DRA driver publishes.
apiVersion: v1
kind: List
items:
- &plugin
  apiVersion: v1
  kind: Node
  metadata: {name: mix-a-1, labels: {kubernetes.io/hostname: mix-a-1, example.com/pool: mixed, example.com/rack: a}}
  status:
    allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "4"}
    conditions: [{type: Ready, status: "True"}]
- {<<: *plugin, metadata: {name: mix-a-2, labels: {kubernetes.io/hostname: mix-a-2, example.com/pool: mixed, example.com/rack: a}}}
- {<<: *plugin, metadata: {name: mix-b-1, labels: {kubernetes.io/hostname: mix-b-1, example.com/pool: mixed, example.com/rack: b}}}
- {<<: *plugin, metadata: {name: mix-b-2, labels: {kubernetes.io/hostname: mix-b-2, example.com/pool: mixed, example.com/rack: b}}}
- &dra
  apiVersion: v1
  kind: Node
  metadata: {name: mix-a-dra, labels: {kubernetes.io/hostname: mix-a-dra, example.com/pool: mixed, example.com/rack: a}}
  status:
    allocatable: {cpu: "64", memory: 512Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- {<<: *dra, metadata: {name: mix-b-dra, labels: {kubernetes.io/hostname: mix-b-dra, example.com/pool: mixed, example.com/rack: b}}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: mix-a-dra}
  spec:
    driver: gpu.nvidia.com
    nodeName: mix-a-dra
    pool: {name: mix-a-dra, generation: 1, resourceSliceCount: 1}
    devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: mix-b-dra}
  spec:
    driver: gpu.nvidia.com
    nodeName: mix-b-dra
    pool: {name: mix-b-dra, generation: 1, resourceSliceCount: 1}
    devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
- apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: gpu.nvidia.com}
  spec:
    selectors: [{cel: {expression: "device.driver == 'gpu.nvidia.com'"}}]

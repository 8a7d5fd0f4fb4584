# NVLink domains of 6, 7, 8 and 12 nodes.
# Written by generate.py. `<<` copies the first item, so each line holds only what differs.
apiVersion: v1
kind: List
items:
- &node
  apiVersion: v1
  kind: Node
  metadata: {name: fabric-of6-n01, labels: {kubernetes.io/hostname: fabric-of6-n01, <<: &of6 {example.com/pool: fabric, example.com/row: row1, example.com/nvlink: of6}}}
  status:
    allocatable: {cpu: "144", memory: 960Gi, pods: "110", nvidia.com/gpu: "8"}
    conditions: [{type: Ready, status: "True"}]
- {<<: *node, metadata: {name: fabric-of6-n02, labels: {kubernetes.io/hostname: fabric-of6-n02, <<: *of6}}}
- {<<: *node, metadata: {name: fabric-of6-n03, labels: {kubernetes.io/hostname: fabric-of6-n03, <<: *of6}}}
- {<<: *node, metadata: {name: fabric-of6-n04, labels: {kubernetes.io/hostname: fabric-of6-n04, <<: *of6}}}
- {<<: *node, metadata: {name: fabric-of6-n05, labels: {kubernetes.io/hostname: fabric-of6-n05, <<: *of6}}}
- {<<: *node, metadata: {name: fabric-of6-n06, labels: {kubernetes.io/hostname: fabric-of6-n06, <<: *of6}}}
- {<<: *node, metadata: {name: fabric-of7-n01, labels: {kubernetes.io/hostname: fabric-of7-n01, <<: &of7 {example.com/pool: fabric, example.com/row: row1, example.com/nvlink: of7}}}}
- {<<: *node, metadata: {name: fabric-of7-n02, labels: {kubernetes.io/hostname: fabric-of7-n02, <<: *of7}}}
- {<<: *node, metadata: {name: fabric-of7-n03, labels: {kubernetes.io/hostname: fabric-of7-n03, <<: *of7}}}
- {<<: *node, metadata: {name: fabric-of7-n04, labels: {kubernetes.io/hostname: fabric-of7-n04, <<: *of7}}}
- {<<: *node, metadata: {name: fabric-of7-n05, labels: {kubernetes.io/hostname: fabric-of7-n05, <<: *of7}}}
- {<<: *node, metadata: {name: fabric-of7-n06, labels: {kubernetes.io/hostname: fabric-of7-n06, <<: *of7}}}
- {<<: *node, metadata: {name: fabric-of7-n07, labels: {kubernetes.io/hostname: fabric-of7-n07, <<: *of7}}}
- {<<: *node, metadata: {name: fabric-of8-n01, labels: {kubernetes.io/hostname: fabric-of8-n01, <<: &of8 {example.com/pool: fabric, example.com/row: row2, example.com/nvlink: of8}}}}
- {<<: *node, metadata: {name: fabric-of8-n02, labels: {kubernetes.io/hostname: fabric-of8-n02, <<: *of8}}}
- {<<: *node, metadata: {name: fabric-of8-n03, labels: {kubernetes.io/hostname: fabric-of8-n03, <<: *of8}}}
- {<<: *node, metadata: {name: fabric-of8-n04, labels: {kubernetes.io/hostname: fabric-of8-n04, <<: *of8}}}
- {<<: *node, metadata: {name: fabric-of8-n05, labels: {kubernetes.io/hostname: fabric-of8-n05, <<: *of8}}}
- {<<: *node, metadata: {name: fabric-of8-n06, labels: {kubernetes.io/hostname: fabric-of8-n06, <<: *of8}}}
- {<<: *node, metadata: {name: fabric-of8-n07, labels: {kubernetes.io/hostname: fabric-of8-n07, <<: *of8}}}
- {<<: *node, metadata: {name: fabric-of8-n08, labels: {kubernetes.io/hostname: fabric-of8-n08, <<: *of8}}}
- {<<: *node, metadata: {name: fabric-of12-n01, labels: {kubernetes.io/hostname: fabric-of12-n01, <<: &of12 {example.com/pool: fabric, example.com/row: row2, example.com/nvlink: of12}}}}
- {<<: *node, metadata: {name: fabric-of12-n02, labels: {kubernetes.io/hostname: fabric-of12-n02, <<: *of12}}}
- {<<: *node, metadata: {name: fabric-of12-n03, labels: {kubernetes.io/hostname: fabric-of12-n03, <<: *of12}}}
- {<<: *node, metadata: {name: fabric-of12-n04, labels: {kubernetes.io/hostname: fabric-of12-n04, <<: *of12}}}
- {<<: *node, metadata: {name: fabric-of12-n05, labels: {kubernetes.io/hostname: fabric-of12-n05, <<: *of12}}}
- {<<: *node, metadata: {name: fabric-of12-n06, labels: {kubernetes.io/hostname: fabric-of12-n06, <<: *of12}}}
- {<<: *node, metadata: {name: fabric-of12-n07, labels: {kubernetes.io/hostname: fabric-of12-n07, <<: *of12}}}
- {<<: *node, metadata: {name: fabric-of12-n08, labels: {kubernetes.io/hostname: fabric-of12-n08, <<: *of12}}}
- {<<: *node, metadata: {name: fabric-of12-n09, labels: {kubernetes.io/hostname: fabric-of12-n09, <<: *of12}}}
- {<<: *node, metadata: {name: fabric-of12-n10, labels: {kubernetes.io/hostname: fabric-of12-n10, <<: *of12}}}
- {<<: *node, metadata: {name: fabric-of12-n11, labels: {kubernetes.io/hostname: fabric-of12-n11, <<: *of12}}}
- {<<: *node, metadata: {name: fabric-of12-n12, labels: {kubernetes.io/hostname: fabric-of12-n12, <<: *of12}}}

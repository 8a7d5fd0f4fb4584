# Four NVL72 racks of 18 nodes with 4 GPUs, in two blocks.
# Written by generate.py. `<<` copies the first item, so each line holds only what differs.
apiVersion: v1
kind: List
items:
- &node
  apiVersion: v1
  kind: Node
  metadata: {name: nvl-r01-n01, labels: {kubernetes.io/hostname: nvl-r01-n01, <<: &r01 {example.com/pool: nvl72, example.com/block: nvl1, example.com/rack: r01}}}
  status:
    allocatable: {cpu: "144", memory: 960Gi, pods: "110", nvidia.com/gpu: "4"}
    conditions: [{type: Ready, status: "True"}]
- {<<: *node, metadata: {name: nvl-r01-n02, labels: {kubernetes.io/hostname: nvl-r01-n02, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n03, labels: {kubernetes.io/hostname: nvl-r01-n03, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n04, labels: {kubernetes.io/hostname: nvl-r01-n04, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n05, labels: {kubernetes.io/hostname: nvl-r01-n05, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n06, labels: {kubernetes.io/hostname: nvl-r01-n06, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n07, labels: {kubernetes.io/hostname: nvl-r01-n07, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n08, labels: {kubernetes.io/hostname: nvl-r01-n08, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n09, labels: {kubernetes.io/hostname: nvl-r01-n09, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n10, labels: {kubernetes.io/hostname: nvl-r01-n10, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n11, labels: {kubernetes.io/hostname: nvl-r01-n11, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n12, labels: {kubernetes.io/hostname: nvl-r01-n12, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n13, labels: {kubernetes.io/hostname: nvl-r01-n13, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n14, labels: {kubernetes.io/hostname: nvl-r01-n14, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n15, labels: {kubernetes.io/hostname: nvl-r01-n15, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n16, labels: {kubernetes.io/hostname: nvl-r01-n16, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n17, labels: {kubernetes.io/hostname: nvl-r01-n17, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r01-n18, labels: {kubernetes.io/hostname: nvl-r01-n18, <<: *r01}}}
- {<<: *node, metadata: {name: nvl-r02-n01, labels: {kubernetes.io/hostname: nvl-r02-n01, <<: &r02 {example.com/pool: nvl72, example.com/block: nvl1, example.com/rack: r02}}}}
- {<<: *node, metadata: {name: nvl-r02-n02, labels: {kubernetes.io/hostname: nvl-r02-n02, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n03, labels: {kubernetes.io/hostname: nvl-r02-n03, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n04, labels: {kubernetes.io/hostname: nvl-r02-n04, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n05, labels: {kubernetes.io/hostname: nvl-r02-n05, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n06, labels: {kubernetes.io/hostname: nvl-r02-n06, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n07, labels: {kubernetes.io/hostname: nvl-r02-n07, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n08, labels: {kubernetes.io/hostname: nvl-r02-n08, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n09, labels: {kubernetes.io/hostname: nvl-r02-n09, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n10, labels: {kubernetes.io/hostname: nvl-r02-n10, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n11, labels: {kubernetes.io/hostname: nvl-r02-n11, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n12, labels: {kubernetes.io/hostname: nvl-r02-n12, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n13, labels: {kubernetes.io/hostname: nvl-r02-n13, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n14, labels: {kubernetes.io/hostname: nvl-r02-n14, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n15, labels: {kubernetes.io/hostname: nvl-r02-n15, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n16, labels: {kubernetes.io/hostname: nvl-r02-n16, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n17, labels: {kubernetes.io/hostname: nvl-r02-n17, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r02-n18, labels: {kubernetes.io/hostname: nvl-r02-n18, <<: *r02}}}
- {<<: *node, metadata: {name: nvl-r03-n01, labels: {kubernetes.io/hostname: nvl-r03-n01, <<: &r03 {example.com/pool: nvl72, example.com/block: nvl2, example.com/rack: r03}}}}
- {<<: *node, metadata: {name: nvl-r03-n02, labels: {kubernetes.io/hostname: nvl-r03-n02, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n03, labels: {kubernetes.io/hostname: nvl-r03-n03, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n04, labels: {kubernetes.io/hostname: nvl-r03-n04, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n05, labels: {kubernetes.io/hostname: nvl-r03-n05, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n06, labels: {kubernetes.io/hostname: nvl-r03-n06, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n07, labels: {kubernetes.io/hostname: nvl-r03-n07, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n08, labels: {kubernetes.io/hostname: nvl-r03-n08, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n09, labels: {kubernetes.io/hostname: nvl-r03-n09, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n10, labels: {kubernetes.io/hostname: nvl-r03-n10, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n11, labels: {kubernetes.io/hostname: nvl-r03-n11, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n12, labels: {kubernetes.io/hostname: nvl-r03-n12, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n13, labels: {kubernetes.io/hostname: nvl-r03-n13, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n14, labels: {kubernetes.io/hostname: nvl-r03-n14, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n15, labels: {kubernetes.io/hostname: nvl-r03-n15, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n16, labels: {kubernetes.io/hostname: nvl-r03-n16, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n17, labels: {kubernetes.io/hostname: nvl-r03-n17, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r03-n18, labels: {kubernetes.io/hostname: nvl-r03-n18, <<: *r03}}}
- {<<: *node, metadata: {name: nvl-r04-n01, labels: {kubernetes.io/hostname: nvl-r04-n01, <<: &r04 {example.com/pool: nvl72, example.com/block: nvl2, example.com/rack: r04}}}}
- {<<: *node, metadata: {name: nvl-r04-n02, labels: {kubernetes.io/hostname: nvl-r04-n02, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n03, labels: {kubernetes.io/hostname: nvl-r04-n03, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n04, labels: {kubernetes.io/hostname: nvl-r04-n04, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n05, labels: {kubernetes.io/hostname: nvl-r04-n05, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n06, labels: {kubernetes.io/hostname: nvl-r04-n06, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n07, labels: {kubernetes.io/hostname: nvl-r04-n07, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n08, labels: {kubernetes.io/hostname: nvl-r04-n08, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n09, labels: {kubernetes.io/hostname: nvl-r04-n09, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n10, labels: {kubernetes.io/hostname: nvl-r04-n10, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n11, labels: {kubernetes.io/hostname: nvl-r04-n11, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n12, labels: {kubernetes.io/hostname: nvl-r04-n12, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n13, labels: {kubernetes.io/hostname: nvl-r04-n13, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n14, labels: {kubernetes.io/hostname: nvl-r04-n14, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n15, labels: {kubernetes.io/hostname: nvl-r04-n15, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n16, labels: {kubernetes.io/hostname: nvl-r04-n16, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n17, labels: {kubernetes.io/hostname: nvl-r04-n17, <<: *r04}}}
- {<<: *node, metadata: {name: nvl-r04-n18, labels: {kubernetes.io/hostname: nvl-r04-n18, <<: *r04}}}

{{/* Made by `make chart` from src/closeknit/install. Do not edit. */}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: schedulerpolicies.closeknit.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: closeknit.dev
  names:
    kind: SchedulerPolicy
    plural: schedulerpolicies
    singular: schedulerpolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Valid
      type: string
      jsonPath: .status.conditions[?(@.type=='Valid')].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              reservation:
                type: object
                properties:
                  enabled:
                    type: boolean
                    default: true
                  after:
                    type: string
                  maxOpenEndedGPUs:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                x-kubernetes-preserve-unknown-fields: true
              defragmentation:
                type: object
                properties:
                  enabled:
                    type: boolean
                  after:
                    type: string
                  minRuntime:
                    type: string
                  maxEvictionsPerHour:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  maxLostGPUHoursPerHour:
                    type: number
                x-kubernetes-preserve-unknown-fields: true
              fairSharing:
                type: object
                properties:
                  enabled:
                    type: boolean
                  preemptionStrategies:
                    type: array
                    items:
                      type: string
                      enum:
                      - LessThanInitialShare
                      - LessThanOrEqualToFinalShare
                  usageHalfLifeTime:
                    type: string
                x-kubernetes-preserve-unknown-fields: true
              admissionFairSharing:
                type: object
                properties:
                  usageHalfLifeTime:
                    type: string
                  usageSamplingInterval:
                    type: string
                  resourceWeights:
                    type: object
                    additionalProperties:
                      type: number
                required:
                - usageHalfLifeTime
                x-kubernetes-preserve-unknown-fields: true
              users:
                type: object
                properties:
                  takeTurns:
                    type: boolean
                  usageHalfLifeTime:
                    type: string
                  limits:
                    type: array
                    items:
                      type: object
                      properties:
                        maxGPUs:
                          type: integer
                          minimum: 0
                          maximum: 2147483647
                        clusterQueue:
                          type: string
                        user:
                          type: string
                      required:
                      - maxGPUs
                      x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              ordering:
                type: object
                properties:
                  favorShortJobs:
                    type: boolean
                x-kubernetes-preserve-unknown-fields: true
              checkpoints:
                type: object
                properties:
                  interval:
                    type: string
                  restartCost:
                    type: string
                  maxWait:
                    type: string
                x-kubernetes-preserve-unknown-fields: true
              timeouts:
                type: object
                properties:
                  release:
                    type: string
                  start:
                    type: string
                  backoff:
                    type: string
                  maxBackoff:
                    type: string
                  repair:
                    type: string
                x-kubernetes-preserve-unknown-fields: true
              sizeRules:
                type: array
                items:
                  type: object
                  properties:
                    minGPUs:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    clusterQueue:
                      type: string
                    required:
                      type: string
                    slices:
                      type: object
                      properties:
                        level:
                          type: string
                        size:
                          type: integer
                          minimum: 1
                          maximum: 2147483647
                      required:
                      - level
                      - size
                      x-kubernetes-preserve-unknown-fields: true
                    neverCross:
                      type: string
                    waitForPreferred:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
              maintenance:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    nodeLabels:
                      type: object
                      additionalProperties:
                        type: string
                    start:
                      type: string
                      format: date-time
                    end:
                      type: string
                      format: date-time
                    holdFrom:
                      type: string
                      format: date-time
                    evict:
                      type: boolean
                  required:
                  - name
                  - nodeLabels
                  - start
                  - end
                  x-kubernetes-preserve-unknown-fields: true
              verification:
                type: object
                properties:
                  template:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  interval:
                    type: string
                  timeout:
                    type: string
                  pairs:
                    type: object
                    properties:
                      within:
                        type: string
                    x-kubernetes-preserve-unknown-fields: true
                  maxTests:
                    type: integer
                    minimum: 1
                    maximum: 1000
                  tolerancePercent:
                    type: integer
                    minimum: 1
                    maximum: 99
                required:
                - template
                x-kubernetes-preserve-unknown-fields: true
              linkRates:
                type: array
                items:
                  type: object
                  properties:
                    flavor:
                      type: string
                    preset:
                      type: string
                    gpuLinkGBps:
                      type: number
                    networkGBps:
                      type: number
                    nvlinkLevel:
                      type: string
                    uplinks:
                      type: array
                      items:
                        type: object
                        properties:
                          level:
                            type: string
                          GBps:
                            type: number
                        required:
                        - level
                        - GBps
                        x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
              spares:
                type: object
                properties:
                  level:
                    type: string
                  nodes:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  lendToPriorityBelow:
                    type: integer
                    minimum: -2147483648
                    maximum: 2147483647
                required:
                - level
                - nodes
                x-kubernetes-preserve-unknown-fields: true
              health:
                type: object
                properties:
                  conditions:
                    type: array
                    items:
                      type: object
                      properties:
                        type:
                          type: string
                        status:
                          type: string
                          enum:
                          - 'False'
                          - 'True'
                          - Unknown
                          default: 'True'
                        verdict:
                          type: string
                          enum:
                          - faulty
                          - healthy
                          - suspect
                          default: faulty
                      required:
                      - type
                      x-kubernetes-preserve-unknown-fields: true
                  taints:
                    type: array
                    items:
                      type: string
                  unreadyAfter:
                    type: string
                  quietPeriod:
                    type: string
                  maxCondemned:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  hotSwap:
                    type: boolean
                    default: true
                x-kubernetes-preserve-unknown-fields: true
              resources:
                type: object
                properties:
                  quotaCheckStrategy:
                    type: string
                    enum:
                    - BlockUndeclared
                    - IgnoreUndeclared
                    default: BlockUndeclared
                  excludeResourcePrefixes:
                    type: array
                    items:
                      type: string
                  transformations:
                    type: array
                    items:
                      type: object
                      properties:
                        input:
                          type: string
                        strategy:
                          type: string
                          enum:
                          - Replace
                          - Retain
                          default: Retain
                        multiplyBy:
                          type: string
                        outputs:
                          type: object
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                      required:
                      - input
                      x-kubernetes-preserve-unknown-fields: true
                  deviceClassMappings:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                        deviceClassNames:
                          type: array
                          items:
                            type: string
                        sources:
                          type: array
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      - deviceClassNames
                      x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              waitForPodsReady:
                type: object
                properties:
                  timeout:
                    type: string
                  recoveryTimeout:
                    type: string
                  blockAdmission:
                    type: boolean
                  requeuingStrategy:
                    type: object
                    properties:
                      timestamp:
                        type: string
                        enum:
                        - Creation
                        - Eviction
                        default: Creation
                      backoffLimitCount:
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                      backoffBaseSeconds:
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                      backoffMaxSeconds:
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                    x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              manageJobsWithoutQueueName:
                type: boolean
              managedJobsNamespaceSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                        values:
                          type: array
                          items:
                            type: string
                      required:
                      - key
                      - operator
                      x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
          kind:
            type: string
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-preserve-unknown-fields: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topologypolicies.closeknit.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: closeknit.dev
  names:
    kind: TopologyPolicy
    plural: topologypolicies
    singular: topologypolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              levels:
                type: array
                items:
                  type: object
                  properties:
                    labelKey:
                      type: string
                    weight:
                      type: integer
                      minimum: 0
                      maximum: 1000000
                    name:
                      type: string
                  required:
                  - labelKey
                  - weight
                  x-kubernetes-preserve-unknown-fields: true
              optimization:
                type: string
                enum:
                - MinimizeSpread
                default: MinimizeSpread
            required:
            - levels
            x-kubernetes-preserve-unknown-fields: true
          kind:
            type: string
        required:
        - spec
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bookings.closeknit.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: closeknit.dev
  names:
    kind: Booking
    plural: bookings
    singular: booking
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: ClusterQueue
      type: string
      jsonPath: .spec.clusterQueue
    - name: Flavor
      type: string
      jsonPath: .spec.flavor
      priority: 1
    - name: Nodes
      type: integer
      jsonPath: .spec.nodes
    - name: Start
      type: string
      jsonPath: .spec.start
    - name: End
      type: string
      jsonPath: .spec.end
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Accepted
      type: string
      jsonPath: .status.conditions[?(@.type=='Accepted')].status
    - name: Whole
      type: string
      jsonPath: .status.conditions[?(@.type=='Whole')].status
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=='Accepted')].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              clusterQueue:
                type: string
              flavor:
                type: string
              nodes:
                type: integer
                minimum: 1
                maximum: 2147483647
              start:
                type: string
                format: date-time
              end:
                type: string
                format: date-time
              required:
                type: string
              slices:
                type: object
                properties:
                  level:
                    type: string
                  size:
                    type: integer
                    minimum: 1
                    maximum: 2147483647
                required:
                - level
                - size
                x-kubernetes-preserve-unknown-fields: true
              lendToPriorityBelow:
                type: integer
                minimum: -2147483648
                maximum: 2147483647
            required:
            - clusterQueue
            - flavor
            - nodes
            - start
            - end
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          kind:
            type: string
        required:
        - spec
        x-kubernetes-preserve-unknown-fields: true
    subresources:
      status: {}

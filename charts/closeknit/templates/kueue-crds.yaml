{{/* Made by `make chart` from src/closeknit/install. Do not edit. */}}
{{- if .Values.kueueCRDs }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloadpriorityclasses.kueue.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kueue.x-k8s.io
  names:
    kind: WorkloadPriorityClass
    plural: workloadpriorityclasses
    singular: workloadpriorityclass
    shortNames:
    - wpc
  scope: Cluster
  versions:
  - name: v1beta2
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Value
      type: integer
      jsonPath: .value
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
          value:
            type: integer
            minimum: -2147483648
            maximum: 2147483647
          description:
            type: string
          kind:
            type: string
        required:
        - value
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topologies.kueue.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kueue.x-k8s.io
  names:
    kind: Topology
    plural: topologies
    singular: topology
    shortNames:
    - topo
  scope: Cluster
  versions:
  - name: v1beta2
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
                    nodeLabel:
                      type: string
                  required:
                  - nodeLabel
                  x-kubernetes-preserve-unknown-fields: true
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
  name: resourceflavors.kueue.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kueue.x-k8s.io
  names:
    kind: ResourceFlavor
    plural: resourceflavors
    singular: resourceflavor
    shortNames:
    - flavor
    - flavors
    - rf
  scope: Cluster
  versions:
  - name: v1beta2
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Topology
      type: string
      jsonPath: .spec.topologyName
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
              nodeLabels:
                type: object
                additionalProperties:
                  type: string
              nodeTaints:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                    effect:
                      type: string
                      enum:
                      - NoExecute
                      - NoSchedule
                      - PreferNoSchedule
                    value:
                      type: string
                  required:
                  - key
                  - effect
                  x-kubernetes-preserve-unknown-fields: true
              tolerations:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                    operator:
                      type: string
                      enum:
                      - ''
                      - Equal
                      - Exists
                      - Gt
                      - Lt
                    value:
                      type: string
                    effect:
                      type: string
                      enum:
                      - ''
                      - NoExecute
                      - NoSchedule
                      - PreferNoSchedule
                    tolerationSeconds:
                      type: integer
                  x-kubernetes-preserve-unknown-fields: true
              topologyName:
                type: string
            x-kubernetes-preserve-unknown-fields: true
          kind:
            type: string
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: preemptionconfigs.kueue.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kueue.x-k8s.io
  names:
    kind: PreemptionConfig
    plural: preemptionconfigs
    singular: preemptionconfig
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
              rules:
                type: array
                items:
                  type: object
                  properties:
                    activationPolicy:
                      type: object
                      properties:
                        trigger:
                          type: string
                          enum:
                          - Always
                          - InsufficientQuota
                          - QuotaFeasibleAndInsufficientTopology
                      required:
                      - trigger
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      type: string
                    preemptorSelector:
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
                    preemptorPriorityClassSelector:
                      type: object
                      properties:
                        matchNames:
                          type: array
                          items:
                            type: string
                        notMatchNames:
                          type: array
                          items:
                            type: string
                      x-kubernetes-preserve-unknown-fields: true
                    candidateSelectors:
                      type: array
                      items:
                        type: object
                        properties:
                          scope:
                            type: string
                          priority:
                            type: object
                            properties:
                              matchNames:
                                type: array
                                items:
                                  type: string
                              notMatchNames:
                                type: array
                                items:
                                  type: string
                              mode:
                                type: string
                              comparison:
                                type: string
                            x-kubernetes-preserve-unknown-fields: true
                          clusterQueueSelector:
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
                          labelSelector:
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
                          numericLabels:
                            type: array
                            items:
                              type: object
                              properties:
                                key:
                                  type: string
                                fallbackValue:
                                  type: integer
                                  minimum: -2147483648
                                  maximum: 2147483647
                                comparison:
                                  type: string
                                  enum:
                                  - GreaterThan
                                  - GreaterThanOrEqual
                                  - LessThan
                                  - LessThanOrEqual
                                minValue:
                                  type: integer
                                  minimum: -2147483648
                                  maximum: 2147483647
                                maxValue:
                                  type: integer
                                  minimum: -2147483648
                                  maximum: 2147483647
                              required:
                              - key
                              x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                  required:
                  - activationPolicy
                  x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
          kind:
            type: string
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequestconfigs.kueue.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kueue.x-k8s.io
  names:
    kind: ProvisioningRequestConfig
    plural: provisioningrequestconfigs
    singular: provisioningrequestconfig
    shortNames:
    - prc
  scope: Cluster
  versions:
  - name: v1beta2
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Class
      type: string
      jsonPath: .spec.provisioningClassName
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
              provisioningClassName:
                type: string
              parameters:
                type: object
                additionalProperties:
                  type: string
              managedResources:
                type: array
                items:
                  type: string
              retryStrategy:
                type: object
                properties:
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
              podSetUpdates:
                type: object
                properties:
                  nodeSelector:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        valueFromProvisioningClassDetail:
                          type: string
                      required:
                      - key
                      - valueFromProvisioningClassDetail
                      x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              podSetMergePolicy:
                type: string
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
            required:
            - provisioningClassName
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
  name: admissionchecks.kueue.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kueue.x-k8s.io
  names:
    kind: AdmissionCheck
    plural: admissionchecks
    singular: admissioncheck
    shortNames:
    - ac
  scope: Cluster
  versions:
  - name: v1beta2
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Controller
      type: string
      jsonPath: .spec.controllerName
    - name: Active
      type: string
      jsonPath: .status.conditions[?(@.type=='Active')].status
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
              controllerName:
                type: string
              parameters:
                type: object
                properties:
                  apiGroup:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                x-kubernetes-preserve-unknown-fields: true
            required:
            - controllerName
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cohorts.kueue.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kueue.x-k8s.io
  names:
    kind: Cohort
    plural: cohorts
    singular: cohort
    shortNames:
    - co
  scope: Cluster
  versions:
  - name: v1beta2
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Parent
      type: string
      jsonPath: .spec.parentName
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
              parentName:
                type: string
              resourceGroups:
                type: array
                items:
                  type: object
                  properties:
                    coveredResources:
                      type: array
                      items:
                        type: string
                    flavors:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                          resources:
                            type: array
                            items:
                              type: object
                              properties:
                                name:
                                  type: string
                                nominalQuota:
                                  x-kubernetes-preserve-unknown-fields: true
                                borrowingLimit:
                                  x-kubernetes-preserve-unknown-fields: true
                                lendingLimit:
                                  x-kubernetes-preserve-unknown-fields: true
                              required:
                              - name
                              - nominalQuota
                              x-kubernetes-preserve-unknown-fields: true
                        required:
                        - name
                        - resources
                        x-kubernetes-preserve-unknown-fields: true
                  required:
                  - coveredResources
                  - flavors
                  x-kubernetes-preserve-unknown-fields: true
              fairSharing:
                type: object
                properties:
                  weight:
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
  name: clusterqueues.kueue.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kueue.x-k8s.io
  names:
    kind: ClusterQueue
    plural: clusterqueues
    singular: clusterqueue
    shortNames:
    - cq
  scope: Cluster
  versions:
  - name: v1beta2
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Cohort
      type: string
      jsonPath: .spec.cohortName
    - name: Strategy
      type: string
      jsonPath: .spec.queueingStrategy
      priority: 1
    - name: Pending Workloads
      type: integer
      jsonPath: .status.pendingWorkloads
    - name: Admitted Workloads
      type: integer
      jsonPath: .status.admittedWorkloads
    - name: Active
      type: string
      jsonPath: .status.conditions[?(@.type=='Active')].status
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
              resourceGroups:
                type: array
                items:
                  type: object
                  properties:
                    coveredResources:
                      type: array
                      items:
                        type: string
                    flavors:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                          resources:
                            type: array
                            items:
                              type: object
                              properties:
                                name:
                                  type: string
                                nominalQuota:
                                  x-kubernetes-preserve-unknown-fields: true
                                borrowingLimit:
                                  x-kubernetes-preserve-unknown-fields: true
                                lendingLimit:
                                  x-kubernetes-preserve-unknown-fields: true
                              required:
                              - name
                              - nominalQuota
                              x-kubernetes-preserve-unknown-fields: true
                        required:
                        - name
                        - resources
                        x-kubernetes-preserve-unknown-fields: true
                  required:
                  - coveredResources
                  - flavors
                  x-kubernetes-preserve-unknown-fields: true
              namespaceSelector:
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
              cohortName:
                type: string
              queueingStrategy:
                type: string
                enum:
                - BestEffortFIFO
                - StrictFIFO
                default: BestEffortFIFO
              preemption:
                type: object
                properties:
                  withinClusterQueue:
                    type: string
                    enum:
                    - LowerOrNewerEqualPriority
                    - LowerPriority
                    - Never
                    default: Never
                  reclaimWithinCohort:
                    type: string
                    enum:
                    - Any
                    - LowerPriority
                    - Never
                    default: Never
                  borrowWithinCohort:
                    type: object
                    properties:
                      policy:
                        type: string
                        enum:
                        - LowerPriority
                        - Never
                        default: Never
                      maxPriorityThreshold:
                        type: integer
                        minimum: -2147483648
                        maximum: 2147483647
                    x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              flavorFungibility:
                type: object
                properties:
                  whenCanBorrow:
                    type: string
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    default: MayStopSearch
                  whenCanPreempt:
                    type: string
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    default: TryNextFlavor
                  preference:
                    type: string
                    enum:
                    - BorrowingOverPreemption
                    - PreemptionOverBorrowing
                x-kubernetes-preserve-unknown-fields: true
              stopPolicy:
                type: string
                enum:
                - Hold
                - HoldAndDrain
                - None
                default: None
              fairSharing:
                type: object
                properties:
                  weight:
                    x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              admissionChecksStrategy:
                type: object
                properties:
                  admissionChecks:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                        onFlavors:
                          type: array
                          items:
                            type: string
                      required:
                      - name
                      x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              admissionScope:
                type: object
                properties:
                  admissionMode:
                    type: string
                    enum:
                    - NoAdmissionFairSharing
                    - UsageBasedAdmissionFairSharing
                required:
                - admissionMode
                x-kubernetes-preserve-unknown-fields: true
              concurrentAdmissionPolicy:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          kind:
            type: string
        x-kubernetes-preserve-unknown-fields: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: localqueues.kueue.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kueue.x-k8s.io
  names:
    kind: LocalQueue
    plural: localqueues
    singular: localqueue
    shortNames:
    - queue
    - queues
    - lq
  scope: Namespaced
  versions:
  - name: v1beta2
    served: true
    storage: true
    additionalPrinterColumns:
    - name: ClusterQueue
      type: string
      jsonPath: .spec.clusterQueue
    - name: Pending Workloads
      type: integer
      jsonPath: .status.pendingWorkloads
    - name: Admitted Workloads
      type: integer
      jsonPath: .status.admittedWorkloads
    - name: Active
      type: string
      jsonPath: .status.conditions[?(@.type=='Active')].status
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
              stopPolicy:
                type: string
                enum:
                - Hold
                - HoldAndDrain
                - None
                default: None
              fairSharing:
                type: object
                properties:
                  weight:
                    x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
            required:
            - clusterQueue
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloads.kueue.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kueue.x-k8s.io
  names:
    kind: Workload
    plural: workloads
    singular: workload
    shortNames:
    - wl
    - kwl
    - kueueworkload
    - kueueworkloads
  scope: Namespaced
  versions:
  - name: v1beta2
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Queue
      type: string
      jsonPath: .spec.queueName
    - name: Reserved in
      type: string
      jsonPath: .status.admission.clusterQueue
    - name: Admitted
      type: string
      jsonPath: .status.conditions[?(@.type=='Admitted')].status
    - name: Finished
      type: string
      jsonPath: .status.conditions[?(@.type=='Finished')].status
    - name: Waiting for
      type: string
      jsonPath: .status.closeknit.explanation.reason
    - name: Priority
      type: integer
      jsonPath: .spec.priority
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=='QuotaReserved')].message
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
              podSets:
                type: array
                items:
                  type: object
                  properties:
                    template:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      type: string
                    count:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    minCount:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    topologyRequest:
                      type: object
                      properties:
                        required:
                          type: string
                        preferred:
                          type: string
                        unconstrained:
                          type: boolean
                        podIndexLabel:
                          type: string
                        subGroupIndexLabel:
                          type: string
                        subGroupCount:
                          type: integer
                        podSetGroupName:
                          type: string
                        podSetSliceRequiredTopology:
                          type: string
                        podSetSliceSize:
                          type: integer
                        podsetSliceRequiredTopologyConstraints:
                          type: array
                          items:
                            type: object
                            properties:
                              topology:
                                type: string
                              size:
                                type: integer
                            required:
                            - topology
                            - size
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - template
                  x-kubernetes-preserve-unknown-fields: true
              queueName:
                type: string
              priority:
                type: integer
                minimum: -2147483648
                maximum: 2147483647
              priorityClassRef:
                type: object
                properties:
                  group:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                required:
                - group
                - kind
                - name
                x-kubernetes-preserve-unknown-fields: true
              active:
                type: boolean
                default: true
              maximumExecutionTimeSeconds:
                type: integer
                minimum: 0
                maximum: 2147483647
            required:
            - podSets
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              admissionChecks:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    state:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
                    message:
                      type: string
                    requeueAfterSeconds:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    retryCount:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    podSetUpdates:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                          labels:
                            type: object
                            additionalProperties:
                              type: string
                          annotations:
                            type: object
                            additionalProperties:
                              type: string
                          nodeSelector:
                            type: object
                            additionalProperties:
                              type: string
                          tolerations:
                            type: array
                            items:
                              type: object
                              properties:
                                key:
                                  type: string
                                operator:
                                  type: string
                                  enum:
                                  - ''
                                  - Equal
                                  - Exists
                                  - Gt
                                  - Lt
                                value:
                                  type: string
                                effect:
                                  type: string
                                  enum:
                                  - ''
                                  - NoExecute
                                  - NoSchedule
                                  - PreferNoSchedule
                                tolerationSeconds:
                                  type: integer
                              x-kubernetes-preserve-unknown-fields: true
                        required:
                        - name
                        x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
          kind:
            type: string
        required:
        - spec
        x-kubernetes-preserve-unknown-fields: true
    subresources:
      status: {}
{{- end }}

# Generated from daemonset/chart by `make manifests`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  name: podresizepolicies.numapod.io
spec:
  group: numapod.io
  names:
    kind: PodResizePolicy
    plural: podresizepolicies
    shortNames:
    - prp
    singular: podresizepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.selected
      name: Pods
      type: integer
    - jsonPath: .status.resizing
      name: Resizing
      type: integer
    - jsonPath: .status.paused
      name: Paused
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.lastDecision
      name: Last decision
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Resizes the selected pods in place, from their load.
        properties:
          spec:
            description: Resizes the selected pods in place, from their load.
            properties:
              allowRestarts:
                default: false
                description: Whether to make changes that a container's resizePolicy
                  turns into a restart.
                type: boolean
              container:
                description: The container or sidecar to resize. Omit it to resize
                  the pod-level budget, spec.resources.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              cooldown:
                default: 5m
                description: The least time between two changes of a pod. Guards watch
                  a change this long, or for the window if longer.
                maxLength: 18
                minLength: 2
                pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              cpu:
                description: Bounds of the CPU request. A limit keeps its ratio to
                  the request.
                nullable: true
                properties:
                  max:
                    description: The largest request.
                    maxLength: 24
                    pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  min:
                    description: The smallest request.
                    maxLength: 24
                    pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  step:
                    description: How much one change adds or takes. Rounded up to
                      whole CPUs where they are exclusive.
                    maxLength: 24
                    pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                required:
                - max
                - min
                - step
                type: object
                x-kubernetes-validations:
                - message: min must not be above max
                  rule: '!quantity(string(self.min)).isGreaterThan(quantity(string(self.max)))'
                - message: min must be above zero
                  rule: quantity(string(self.min)).isGreaterThan(quantity('0'))
                - message: step must be above zero
                  rule: quantity(string(self.step)).isGreaterThan(quantity('0'))
              deadline:
                default: 10m
                description: A resize that is still deferred, in progress or short
                  after this long is withdrawn.
                maxLength: 18
                minLength: 2
                pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
                x-kubernetes-validations:
                - message: must be above zero
                  rule: duration(self) > duration('0s')
              guards:
                default: []
                description: A guard that is breached after a change rolls it back
                  and pauses the pod.
                items:
                  properties:
                    max:
                      description: The guard is breached above this.
                      format: double
                      nullable: true
                      type: number
                    min:
                      description: The guard is breached below this.
                      format: double
                      nullable: true
                      type: number
                    name:
                      description: Names the guard in status, events and logs.
                      maxLength: 32
                      pattern: ^[A-Za-z0-9][-_A-Za-z0-9]*$
                      type: string
                    query:
                      description: PromQL, as for a signal.
                      maxLength: 4096
                      minLength: 1
                      type: string
                  required:
                  - name
                  - query
                  type: object
                  x-kubernetes-validations:
                  - message: set min, max or both
                    rule: has(self.min) || has(self.max)
                  - message: min must not be above max
                    rule: '!has(self.min) || !has(self.max) || self.min <= self.max'
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              invalidDataTimeout:
                default: 30m
                description: A pod whose data stays missing, stale, NaN or ambiguous
                  this long is paused.
                maxLength: 18
                minLength: 2
                pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              maxConcurrent:
                default: 1
                description: How many of the policy's pods may be resizing at once.
                maximum: 100
                minimum: 1
                type: integer
              maxRetries:
                default: 3
                description: How often a withdrawn or refused resize is tried again
                  before the pod is paused.
                maximum: 10
                minimum: 0
                type: integer
              maxSampleAge:
                default: 2m
                description: Samples older than this are stale. Keep it above the
                  scrape interval.
                maxLength: 18
                minLength: 2
                pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
                x-kubernetes-validations:
                - message: must be above zero
                  rule: duration(self) > duration('0s')
              memory:
                description: Bounds of the memory request. A limit keeps its ratio
                  to the request.
                nullable: true
                properties:
                  max:
                    description: The largest request.
                    maxLength: 24
                    pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  min:
                    description: The smallest request.
                    maxLength: 24
                    pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  step:
                    description: How much one change adds or takes. Rounded up to
                      whole CPUs where they are exclusive.
                    maxLength: 24
                    pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                required:
                - max
                - min
                - step
                type: object
                x-kubernetes-validations:
                - message: min must not be above max
                  rule: '!quantity(string(self.min)).isGreaterThan(quantity(string(self.max)))'
                - message: min must be above zero
                  rule: quantity(string(self.min)).isGreaterThan(quantity('0'))
                - message: step must be above zero
                  rule: quantity(string(self.step)).isGreaterThan(quantity('0'))
              memoryMarginPercent:
                default: 20
                description: Memory never shrinks below the working set plus this
                  share of it.
                maximum: 1000
                minimum: 0
                type: integer
              mode:
                default: Recommend
                description: Recommend only reports; Apply resizes.
                enum:
                - Recommend
                - Apply
                type: string
              selector:
                description: The pods to resize, in the policy's namespace.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          maxLength: 317
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          maxLength: 12
                          type: string
                        values:
                          items:
                            maxLength: 63
                            pattern: ^[-_.A-Za-z0-9]*$
                            type: string
                          maxItems: 1000
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist
                          take none
                        rule: self.operator.endsWith('In') == (has(self.values) &&
                          size(self.values) > 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^[-_.A-Za-z0-9]*$
                      type: string
                    maxProperties: 64
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              signals:
                description: Any signal can grow its resource; all of a resource's
                  signals must agree to shrink it.
                items:
                  properties:
                    builtin:
                      description: A signal from the agent's metrics. CpuUsage and
                        WorkingSet are shares of the request, CpuThrottling is the
                        share of throttled periods, OomKills counts recent kills.
                      enum:
                      - CpuUsage
                      - CpuThrottling
                      - WorkingSet
                      - OomKills
                      - null
                      nullable: true
                      type: string
                    growAbove:
                      description: The resource grows when the signal stays above
                        this.
                      format: double
                      nullable: true
                      type: number
                    name:
                      description: Names the signal in status, events and logs.
                      maxLength: 32
                      pattern: ^[A-Za-z0-9][-_A-Za-z0-9]*$
                      type: string
                    query:
                      description: PromQL that gives one series for each pod label.
                        $namespace, $container and $policy are filled in.
                      maxLength: 4096
                      minLength: 1
                      nullable: true
                      type: string
                    resource:
                      description: The resource that this signal decides.
                      enum:
                      - cpu
                      - memory
                      maxLength: 6
                      type: string
                    shrinkBelow:
                      description: The signal agrees to shrink when it stays below
                        this. If omitted, it agrees unless it is above growAbove.
                      format: double
                      nullable: true
                      type: number
                  required:
                  - name
                  - resource
                  type: object
                  x-kubernetes-validations:
                  - message: set either query or builtin
                    rule: has(self.query) != has(self.builtin)
                  - message: set growAbove, shrinkBelow or both
                    rule: has(self.growAbove) || has(self.shrinkBelow)
                  - message: shrinkBelow must be below growAbove
                    rule: '!has(self.growAbove) || !has(self.shrinkBelow) || self.shrinkBelow
                      < self.growAbove'
                  - message: CpuUsage and CpuThrottling are for cpu; WorkingSet and
                      OomKills are for memory
                    rule: '!has(self.builtin) || self.builtin.startsWith(''Cpu'')
                      == (self.resource == ''cpu'')'
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              window:
                default: 2m
                description: How long a signal must stay past its threshold.
                maxLength: 18
                minLength: 2
                pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
            required:
            - selector
            - signals
            type: object
            x-kubernetes-validations:
            - message: a signal's resource needs its bounds, in spec.cpu or spec.memory
              rule: 'self.signals.all(s, s.resource == ''cpu'' ? has(self.cpu) : has(self.memory))'
            - message: container cannot be changed; create another policy
              rule: 'has(self.container) ? has(oldSelf.container) && self.container
                == oldSelf.container : !has(oldSelf.container)'
          status:
            nullable: true
            properties:
              conditions:
                description: 'Ready sums up the others: Supported, Conflict, Paused,
                  DataValid, Blocked and HpaOverlap.'
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              lastDecision:
                description: The latest decision or outcome, in one line.
                type: string
              observedGeneration:
                description: The generation of the policy that this status is about.
                format: int64
                type: integer
              paused:
                description: How many of them wait for a person.
                minimum: 0
                type: integer
              pods:
                description: One record for each pod, by name.
                items:
                  properties:
                    change:
                      description: The latest change, or in Recommend mode the present
                        recommendation.
                      nullable: true
                      properties:
                        action:
                          enum:
                          - Resize
                          - Withdraw
                          - Rollback
                          type: string
                        cause:
                          description: The readings or the event that led to the change.
                          type: string
                        decidedAt:
                          description: When the change was decided.
                          format: date-time
                          type: string
                        excusedGuards:
                          description: |-
                            The controller's own bookkeeping.
                            Guards that have been breached since before the change, and so say nothing against it.
                          items:
                            type: string
                          type: array
                        from:
                          description: Requests and limits of the container or budget.
                          properties:
                            cpuLimitMillis:
                              minimum: 0
                              nullable: true
                              type: integer
                            cpuRequestMillis:
                              minimum: 0
                              nullable: true
                              type: integer
                            memoryLimitBytes:
                              minimum: 0
                              nullable: true
                              type: integer
                            memoryRequestBytes:
                              minimum: 0
                              nullable: true
                              type: integer
                          type: object
                        oomKills:
                          description: |-
                            The controller's own bookkeeping.
                            The pod's OOM kills before the change, if known.
                          format: double
                          nullable: true
                          type: number
                        outcome:
                          enum:
                          - Recommended
                          - Decided
                          - Sent
                          - Applied
                          - Succeeded
                          - Expired
                          - Infeasible
                          - Refused
                          - Unsupported
                          - Failed
                          - Abandoned
                          type: string
                        outcomeAt:
                          description: When it reached its outcome.
                          format: date-time
                          type: string
                        refusal:
                          description: Why the change did not come about, in the words
                            of whoever stopped it.
                          nullable: true
                          type: string
                        restartsAllowed:
                          default: 0
                          description: |-
                            The controller's own bookkeeping.
                            The restart count that the pod's containers may reach together: those before the change, and those it plans.
                          minimum: 0
                          type: integer
                        to:
                          description: Requests and limits of the container or budget.
                          properties:
                            cpuLimitMillis:
                              minimum: 0
                              nullable: true
                              type: integer
                            cpuRequestMillis:
                              minimum: 0
                              nullable: true
                              type: integer
                            memoryLimitBytes:
                              minimum: 0
                              nullable: true
                              type: integer
                            memoryRequestBytes:
                              minimum: 0
                              nullable: true
                              type: integer
                          type: object
                      required:
                      - action
                      - cause
                      - decidedAt
                      - from
                      - outcome
                      - outcomeAt
                      - to
                      type: object
                    failures:
                      description: Resizes in a row that were withdrawn or refused.
                      maximum: 255
                      minimum: 0
                      type: integer
                    generation:
                      description: The pod's generation when it was last looked at.
                        An older copy of the pod is not acted on.
                      format: int64
                      type: integer
                    infeasible:
                      description: Sizes that the node can never hold. They are not
                        sent again until the pod is resumed.
                      items:
                        description: Requests and limits of the container or budget.
                        properties:
                          cpuLimitMillis:
                            minimum: 0
                            nullable: true
                            type: integer
                          cpuRequestMillis:
                            minimum: 0
                            nullable: true
                            type: integer
                          memoryLimitBytes:
                            minimum: 0
                            nullable: true
                            type: integer
                          memoryRequestBytes:
                            minimum: 0
                            nullable: true
                            type: integer
                        type: object
                      type: array
                    message:
                      description: The cause of the state, and the next step.
                      type: string
                    name:
                      type: string
                    pause:
                      description: Set while the pod waits for a person to resume
                        it.
                      nullable: true
                      properties:
                        cause:
                          type: string
                        reason:
                          enum:
                          - GuardBreached
                          - Restarted
                          - OomKilled
                          - RetriesSpent
                          - InvalidData
                          - Edited
                          - UndoFailed
                          type: string
                        resumeToken:
                          description: |-
                            The controller's own bookkeeping.
                            The pod's resize.numapod.io/resume annotation when it was paused. Any other value resumes it.
                          type: string
                      required:
                      - cause
                      - reason
                      type: object
                    queuedSince:
                      description: Since when the pod has waited for its turn.
                      format: date-time
                      nullable: true
                      type: string
                    reversals:
                      description: |-
                        The controller's own bookkeeping.
                        Shrinks in a row that had to be grown back soon. Each doubles the wait before the next shrink.
                      maximum: 255
                      minimum: 0
                      type: integer
                    size:
                      description: The size in the pod's spec at that time.
                      properties:
                        cpuLimitMillis:
                          minimum: 0
                          nullable: true
                          type: integer
                        cpuRequestMillis:
                          minimum: 0
                          nullable: true
                          type: integer
                        memoryLimitBytes:
                          minimum: 0
                          nullable: true
                          type: integer
                        memoryRequestBytes:
                          minimum: 0
                          nullable: true
                          type: integer
                      type: object
                    state:
                      description: What the pod is doing or waiting for.
                      enum:
                      - Steady
                      - Recommended
                      - Queued
                      - Resizing
                      - Verifying
                      - Backoff
                      - Blocked
                      - Waiting
                      - InvalidData
                      - NotResizable
                      - Unsupported
                      - Conflict
                      - Paused
                      type: string
                    uid:
                      type: string
                  required:
                  - generation
                  - name
                  - size
                  - state
                  - uid
                  type: object
                type: array
              resizing:
                description: How many of them have a change that is not in force yet.
                minimum: 0
                type: integer
              selected:
                description: How many unfinished pods the selector matches.
                minimum: 0
                type: integer
            required:
            - conditions
            - lastDecision
            - observedGeneration
            - paused
            - pods
            - resizing
            - selected
            type: object
        required:
        - spec
        title: PodResizePolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: numapod-controller
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
description: An ordinary priority for numapod's controller, which waits for room and preempts nobody.
value: 0
preemptionPolicy: Never
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: numapod-controller
  namespace: numapod-system
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: numapod
      app.kubernetes.io/instance: "numapod"
      app.kubernetes.io/component: controller
  policyTypes: [Ingress]
  # The kubelet's probes come from the pod's own node, which no policy shuts out.
  ingress:
    - ports:
        - {port: metrics, protocol: TCP}
      from:
        - podSelector: {}
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values:
                  - monitoring
                  - prometheus
                  - observability
                  - kube-prometheus-stack
                  - cattle-monitoring-system
                  - openshift-monitoring
                  - openshift-user-workload-monitoring
                  - gmp-system
                  - gke-gmp-system
                  - kube-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: numapod-controller
  namespace: numapod-system
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numapod-controller
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [numapod.io]
    resources: [podresizepolicies]
    verbs: [list]
  - apiGroups: [numapod.io]
    resources: [podresizepolicies/status]
    verbs: [patch]
  - apiGroups: [numapod.io]
    resources: [nodeplacements]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes, resourcequotas, limitranges]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # To notice another autoscaler on the same pod.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list, watch]
  # An autoscaler names a pod's topmost owner.
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numapod-controller
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numapod-controller
subjects:
  - kind: ServiceAccount
    name: numapod-controller
    namespace: numapod-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: numapod-controller
  namespace: numapod-system
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [numapod-controller]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: numapod-controller
  namespace: numapod-system
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: numapod-controller
subjects:
  - kind: ServiceAccount
    name: numapod-controller
    namespace: numapod-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: numapod-controller
  namespace: numapod-system
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: numapod
      app.kubernetes.io/instance: "numapod"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: numapod
        app.kubernetes.io/name: numapod
        app.kubernetes.io/version: 0.1.0
        istio.io/dataplane-mode: none
        sidecar.istio.io/inject: "false"
      annotations:
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: numapod-controller
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: numapod-controller
      containers:
        - name: controller
          image: "localhost/numapod:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --log-level=info
            - "--prometheus-url=http://prometheus-operated.monitoring.svc:9090"
          ports:
            - name: metrics
              containerPort: 9848
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 20m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault

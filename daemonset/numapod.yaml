# Generated from daemonset/chart by `make manifests`. Do not edit.
---
apiVersion: v1
kind: Namespace
metadata:
  name: numapod-system
  labels:
    # Host mounts are allowed only at this level. The agent's container is not itself privileged.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
    istio-injection: disabled
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: numapod
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
description: numapod's agent is scheduled first, and preempts nobody.
# The most that a user's class may have. For a pod of a system class the kubelet evicts others, whatever its policy.
value: 1000000000
preemptionPolicy: Never
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: numapod
  namespace: numapod-system
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: numapod
      app.kubernetes.io/instance: "numapod"
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A lock on the node refuses a second agent, so the old one must end first.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: numapod
        app.kubernetes.io/name: numapod
        app.kubernetes.io/version: 0.1.0
        istio.io/dataplane-mode: none
        sidecar.istio.io/inject: "false"
      annotations:
        # The agent reads its configuration once, so a change must replace the pod.
        checksum/config: 262a66857aca125bb5dd497fd21c94e87d6e2811b4f92ad6288290f38e4f95b1
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: numapod
      enableServiceLinks: false
      # Only a removal needs this long, to release the node.
      terminationGracePeriodSeconds: 60
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: numapod
      tolerations:
      - operator: Exists
      containers:
        - name: agent
          image: "localhost/numapod:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --config=/etc/numapod/config.yaml
            - --log-level=info
            - --daemonset=$(POD_NAMESPACE)/numapod
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
          ports:
            - name: metrics
              containerPort: 9847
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
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: "0"
              memory: "0"
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Root owns the cgroup files and the sockets, so no capability is needed to use them.
            runAsUser: 0
            runAsGroup: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - {name: config, mountPath: /etc/numapod, readOnly: true}
            - {name: cgroup, mountPath: /host/cgroup, readOnly: false}
            - {name: nri, mountPath: /var/run/nri, readOnly: true}
            - {name: dbus, mountPath: /run/dbus, readOnly: true}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: run, mountPath: /run/numapod}
      # Folders, never sockets: a server that restarts makes its socket anew.
      # NRI and the bus are optional, so a missing folder must not keep the agent from starting.
      volumes:
        - name: config
          configMap:
            name: numapod
        - name: cgroup
          hostPath:
            path: "/sys/fs/cgroup"
            type: Directory
        - name: nri
          hostPath:
            path: "/var/run/nri"
            type: DirectoryOrCreate
        - name: dbus
          hostPath:
            path: "/run/dbus"
            type: DirectoryOrCreate
        - name: pod-resources
          hostPath:
            path: "/var/lib/kubelet/pod-resources"
            type: Directory
        - name: run
          hostPath:
            path: /run/numapod
            type: DirectoryOrCreate
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: numapod
  namespace: numapod-system
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
data:
  config.yaml: |
    defaults:
      alignment: best-effort
      coreKind: any
      isolatedCpus: auto
      memory: local
      placement: preferred
      spread: "off"
      wholeCores: false
    isolation: cpuset
    metricsAddress: '[::]:9847'
    mode: enforce
    namespaces:
      bindMemory: []
      exclude: []
      include: []
    nodePlacement:
      enabled: true
    paths:
      cgroupMount: /host/cgroup
      irqbalance: /host/run/irqbalance
      nriSocket: /var/run/nri/nri.sock
      procIrq: /host/proc/irq
      systemBus: /run/dbus/system_bus_socket
    quota: lift
    reclaim: true
    repair: placed
    reservedCpus: ""
    steer: []
    strictReservation: false
    vmRuntimeClasses: []
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: numapod-agent
  namespace: numapod-system
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: numapod
      app.kubernetes.io/instance: "numapod"
      app.kubernetes.io/component: agent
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
# RBAC can only grant the whole status of every pod. This narrows it to one condition on one node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: numapod
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:numapod-system:numapod'
  variables:
    # The API server takes this from the pod that the token is bound to.
    - name: agentNode
      expression: request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
    # As dyn, objects are maps of their fields, so fields that Kubernetes adds later are covered too.
    - name: before
      expression: dyn(oldObject)
    - name: after
      expression: dyn(object)
  validations:
    - message: a numapod agent may change only the pods of its own node
      reason: Forbidden
      expression: has(oldObject.spec.nodeName) && oldObject.spec.nodeName in variables.agentNode
    - message: a numapod agent may change no condition but numapod.io/Placed
      reason: Forbidden
      expression: >-
        object.status.?conditions.orValue([]).filter(c, c.type != 'numapod.io/Placed') ==
        oldObject.status.?conditions.orValue([]).filter(c, c.type != 'numapod.io/Placed')
    - message: a numapod agent may change nothing in a pod's status but its condition
      reason: Forbidden
      expression: >-
        [variables.before.status, variables.after.status].all(status, status.all(field,
        field == 'conditions' || variables.before.status[?field] == variables.after.status[?field]))
    # Labels, annotations and finalizers can be written through the status subresource too.
    - message: a numapod agent may not change a pod's metadata
      reason: Forbidden
      expression: >-
        [variables.before.metadata, variables.after.metadata].all(metadata, metadata.all(field,
        field == 'managedFields' || variables.before.metadata[?field] == variables.after.metadata[?field]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: numapod
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: numapod
  validationActions: [Deny]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  name: nodeplacements.numapod.io
spec:
  group: numapod.io
  names:
    kind: NodePlacement
    listKind: NodePlacementList
    plural: nodeplacements
    singular: nodeplacement
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.mode
      name: Mode
      type: string
    - jsonPath: .status.counts.freeCpus
      name: Free
      type: integer
    - jsonPath: .status.counts.largestFitCpus
      name: Largest fit
      type: integer
    - jsonPath: .status.counts.placed
      name: Placed
      type: integer
    - jsonPath: .status.counts.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.counts.short
      name: Short
      type: integer
    - jsonPath: .status.counts.findings
      name: Findings
      type: integer
    - jsonPath: .status.heartbeat
      name: Heartbeat
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Who has which CPUs on the Node of this name. Only that node's
          numapod agent writes it.
        properties:
          status:
            description: The machine, each pod's claim by UID, and the findings. Read
              it with `numapod status --node`.
            properties:
              counts:
                additionalProperties:
                  type: integer
                description: Free CPUs, the most on one NUMA node, pods by state,
                  and findings.
                type: object
              heartbeat:
                description: When the agent last wrote, which it does once a minute
                  if nothing changes.
                format: date-time
                type: string
              mode:
                description: The agent's mode.
                type: string
            type: object
            x-kubernetes-map-type: atomic
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
---
# RBAC cannot say "its own".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: numapod-node-placement
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [numapod.io]
        apiVersions: ["*"]
        resources: [nodeplacements]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:numapod-system:numapod'
  validations:
    - message: a numapod agent may write only the NodePlacement of its own node
      reason: Forbidden
      expression: >-
        (object == null ? oldObject : object).metadata.name in
        request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: numapod-node-placement
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: numapod-node-placement
  validationActions: [Deny]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: numapod
  namespace: numapod-system
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numapod
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # To find the NUMA nodes of a pod's DRA devices.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # Listing tells a preemption for a resize from any other.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [numapod.io]
    resources: [nodeplacements]
    verbs: [get, create, update, delete]
  # For the numapod.io/Placed condition.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numapod
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numapod
subjects:
  - kind: ServiceAccount
    name: numapod
    namespace: numapod-system
---
# To tell a removal, which releases the node, from every other stop.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: numapod
  namespace: numapod-system
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: ["numapod"]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: ["numapod-system"]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: numapod
  namespace: numapod-system
  labels:
    app.kubernetes.io/name: numapod
    app.kubernetes.io/instance: "numapod"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: numapod
subjects:
  - kind: ServiceAccount
    name: numapod
    namespace: numapod-system

{{- /* An audit steers nothing. Values that were reused from an older chart lack these keys. */ -}}
{{- $steered := concat (.Values.steer | default list) (.Values.host.keepMounts | default list) -}}
{{- if eq .Values.mode "audit" }}{{ $steered = list }}{{ end -}}
{{- $irqbalance := .Values.host.irqbalanceMount | default "/run" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "numapod.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "numapod.labels" (list $ "agent") | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "numapod.selector" (list $ "agent") | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A lock on the node refuses a second agent, so the old one must end first.
      maxSurge: 0
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "numapod.podLabels" (list $ "agent") | nindent 8 }}
      annotations:
        # The agent reads its configuration once, so a change must replace the pod.
        checksum/config: {{ include "numapod.config" . | sha256sum }}
        {{- include "numapod.podAnnotations" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "numapod.name" . }}
      enableServiceLinks: false
      # Only a removal needs this long, to release the node.
      terminationGracePeriodSeconds: 60
      {{- include "numapod.scheduling" (list $ (include "numapod.name" .) .Values) | trim | nindent 6 }}
      containers:
        - name: agent
          {{- include "numapod.image" . | nindent 10 }}
          args:
            - agent
            - --config=/etc/numapod/config.yaml
            - --log-level={{ .Values.logLevel }}
            {{- if ne .Values.mode "audit" }}
            - --daemonset=$(POD_NAMESPACE)/{{ include "numapod.name" . }}
            {{- end }}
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
              containerPort: {{ regexFind "[0-9]+$" .Values.metricsAddress }}
          {{- include "numapod.probes" "/readyz" | nindent 10 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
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
              {{- if and (eq .Values.isolation "partition") (ne .Values.mode "audit") }}
              # The kernel asks for this to make a partition beneath a cgroup that is not one.
              add: [SYS_ADMIN]
              {{- end }}
            seccompProfile:
              type: RuntimeDefault
            {{- range $field := list "appArmorProfile" "seLinuxOptions" }}
            {{- with get $.Values $field }}
            {{ $field }}:
              {{- toYaml . | nindent 14 }}
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/numapod, readOnly: true}
            - {name: cgroup, mountPath: /host/cgroup, readOnly: {{ eq .Values.mode "audit" }}}
            - {name: nri, mountPath: /var/run/nri, readOnly: true}
            - {name: dbus, mountPath: /run/dbus, readOnly: true}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: run, mountPath: /run/numapod}
            {{- if has "interrupts" $steered }}
            - {name: irq, mountPath: /host/proc/irq}
            # Containers' root file systems are mounted beneath /run, and readOnly alone would leave those writable.
            - {name: irqbalance, mountPath: /host{{ $irqbalance }}, readOnly: true, recursiveReadOnly: IfPossible}
            {{- end }}
            {{- if has "workqueues" $steered }}
            - {name: workqueue, mountPath: /sys/devices/virtual/workqueue}
            {{- end }}
      # Folders, never sockets: a server that restarts makes its socket anew.
      # NRI and the bus are optional, so a missing folder must not keep the agent from starting.
      volumes:
        - name: config
          configMap:
            name: {{ include "numapod.name" . }}
        - name: cgroup
          hostPath:
            path: {{ .Values.host.cgroupMount | quote }}
            type: Directory
        - name: nri
          hostPath:
            path: {{ dir .Values.host.nriSocket | quote }}
            type: DirectoryOrCreate
        - name: dbus
          hostPath:
            path: {{ dir .Values.host.systemBus | quote }}
            type: DirectoryOrCreate
        - name: pod-resources
          hostPath:
            path: {{ printf "%s/pod-resources" .Values.host.kubeletRoot | clean | quote }}
            type: Directory
        - name: run
          hostPath:
            path: /run/numapod
            type: DirectoryOrCreate
        {{- if has "interrupts" $steered }}
        - name: irq
          hostPath:
            path: /proc/irq
            type: Directory
        - name: irqbalance
          hostPath:
            path: {{ $irqbalance }}
            type: DirectoryOrCreate
        {{- end }}
        {{- if has "workqueues" $steered }}
        - name: workqueue
          hostPath:
            path: /sys/devices/virtual/workqueue
            type: Directory
        {{- end }}

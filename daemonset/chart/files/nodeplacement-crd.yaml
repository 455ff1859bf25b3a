apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeplacements.numapod.io
spec:
  group: numapod.io
  scope: Cluster
  names: {kind: NodePlacement, listKind: NodePlacementList, plural: nodeplacements, singular: nodeplacement}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .status.mode}
        - {name: Free, type: integer, jsonPath: .status.counts.freeCpus}
        - {name: Largest fit, type: integer, jsonPath: .status.counts.largestFitCpus}
        - {name: Placed, type: integer, jsonPath: .status.counts.placed}
        - {name: Waiting, type: integer, jsonPath: .status.counts.waiting}
        - {name: Short, type: integer, jsonPath: .status.counts.short}
        - {name: Findings, type: integer, jsonPath: .status.counts.findings}
        - {name: Heartbeat, type: date, jsonPath: .status.heartbeat}
      schema:
        openAPIV3Schema:
          description: Who has which CPUs on the Node of this name. Only that node's numapod agent writes it.
          type: object
          properties:
            status:
              description: The machine, each pod's claim by UID, and the findings. Read it with `numapod status --node`.
              type: object
              # Else managedFields would list every claim again.
              x-kubernetes-map-type: atomic
              x-kubernetes-preserve-unknown-fields: true
              properties:
                heartbeat:
                  description: When the agent last wrote, which it does once a minute if nothing changes.
                  type: string
                  format: date-time
                mode:
                  description: The agent's mode.
                  type: string
                counts:
                  description: Free CPUs, the most on one NUMA node, pods by state, and findings.
                  type: object
                  additionalProperties: {type: integer}

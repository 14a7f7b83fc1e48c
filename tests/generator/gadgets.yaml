# A CRD with all that is awkward in Python. The objects before it are such as come in a bundle.
apiVersion: v1
kind: Namespace
metadata: {name: gadgets}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgetry.example.com}
spec:
  group: example.com
  names: {kind: Gadget, plural: gadgetry}
  scope: Cluster
  versions:
    - name: v1beta1
      served: true
      storage: false
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
    - name: v1alpha1
      served: false
      storage: false
      schema:
        openAPIV3Schema: {type: object}
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: A gadget, which is "très" useful.
          type: object
          properties:
            labels: {type: array, items: {type: string}}
            spec:
              type: object
              required: [from, mode]
              properties:
                from: {type: string, description: Where it comes from.}
                mode: {type: string, enum: [fast, 'say "hi"\'], default: fast}
                level: {type: integer, enum: [1, 2]}
                list: {type: array, items: {type: number}}
                str: {type: string, nullable: true}
                self: {type: boolean}
                toBody: {type: string}
                podIP: {type: string}
                podIp: {type: string}
                pod_ip: {type: string}
                3des: {type: string}
                $ref: {type: string}
                größe: {type: string}
                名: {type: string}
                __class__: {type: string}
                port:
                  x-kubernetes-int-or-string: true
                  anyOf: [{type: integer}, {type: string}]
                limits:
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^[0-9.]+([KMGTPE]i|[numkMGTPE])?$'
                key: {type: string, format: byte}
                at: {type: string, format: date-time}
                anything: {x-kubernetes-preserve-unknown-fields: true}
                gaps: {type: array, items: {type: string, nullable: true}}
                source:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  oneOf: [{required: [git]}, {required: [url]}]
                  properties:
                    git: {type: string}
                    url: {type: string}
                template:
                  type: object
                  x-kubernetes-embedded-resource: true
                  x-kubernetes-preserve-unknown-fields: true
                policies:
                  type: array
                  items: &policy
                    type: object
                    properties:
                      name: {type: string, description: The name of a policy.}
                fallback: *policy
            status:
              type: object
              properties:
                observedGeneration: {type: string}
                conditions: {type: array, items: {type: string}}

# Turns the base's Deployment into a StatefulSet. It stops the old pod before it starts a new one,
# as a data folder requires, and its claim data-ckptd-0 outlives it.
- {op: replace, path: /kind, value: StatefulSet}
- {op: add, path: /spec/serviceName, value: ckptd}
- {op: add, path: /spec/replicas, value: 1}
- op: add
  path: /spec/volumeClaimTemplates
  value:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 500Gi}

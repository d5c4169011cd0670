apiVersion: apps/v1
kind: Deployment
metadata:
  name: ckptd
spec:
  replicas: 1
  # A data folder serves one process at a time, so the old pod must go first.
  strategy: {type: Recreate}
  template:
    spec:
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: ckptd-data}

apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ckptd-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 500Gi}

apiVersion: v1
kind: Service
metadata:
  name: ckptd
  labels: {app.kubernetes.io/name: ckptd}
spec:
  selector: {app.kubernetes.io/name: ckptd}
  ports:
    - {name: http, port: 8570, targetPort: http}

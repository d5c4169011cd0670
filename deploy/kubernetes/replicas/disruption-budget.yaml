apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ckptd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: ckptd}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: ckptd
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      # Replicas on one node would share its network card.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: ckptd}
      containers:
        - name: ckptd
          envFrom:
            - configMapRef: {name: ckptd}
            # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and PGPASSWORD.
            - secretRef: {name: ckptd-backends}
          resources:
            requests: {ephemeral-storage: 220Gi}
      volumes:
        - name: data
          emptyDir: {sizeLimit: 220Gi}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: ckptd
  labels: {app.kubernetes.io/name: ckptd}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ckptd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ckptd}
    spec:
      automountServiceAccountToken: false
      # The links of a Service named ckptd would be CKPTD_* variables, which are settings here.
      enableServiceLinks: false
      # The pause before the stop, --drain-seconds, and 8 more.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start walks through every blob.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ckptd
          image: ckptd
          args: [serve]
          env:
            - {name: CKPTD_TOKENS, value: /etc/ckptd/tokens}
            - {name: CKPTD_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 8570}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Requests keep arriving until every node has learnt that the pod is leaving.
            preStop:
              exec: {command: [sleep, "5"]}
          # A memory limit would also cap the page cache, from which hot versions are served.
          resources:
            requests: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            # With no subPath, a change to the Secret reaches the running server.
            - {name: tokens, mountPath: /etc/ckptd, readOnly: true}
      volumes:
        - name: tokens
          secret: {secretName: ckptd-tokens, defaultMode: 0440}

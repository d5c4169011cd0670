# Example Prometheus alerts for ckptd. Add this file to rule_files, and scrape with job "ckptd".
groups:
  - name: ckptd
    rules:
      - alert: CkptdDown
        expr: up{job="ckptd"} == 0 or ckptd_index_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} or its index does not answer."

      - alert: CkptdReadOnly
        expr: ckptd_index_writable == 0 and ckptd_index_up == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Nothing can be saved. PostgreSQL is read-only, or its synchronous standby is down.

      - alert: CkptdDamagedBlobs
        expr: ckptd_damaged_blobs > 0
        labels: {severity: critical}
        annotations:
          summary: Stored bytes are damaged. POST /v1/admin/scrub names what to upload again.

      - alert: CkptdIndexUnsound
        expr: ckptd_index_sound == 0
        labels: {severity: critical}
        annotations:
          summary: The index is damaged or has gone back in time, so nothing is removed. See index_fault in /v1/status.

      - alert: CkptdSpaceLow
        expr: ckptd_free_bytes / (ckptd_free_bytes + ckptd_stored_bytes) < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Under a tenth of the space is left. Delete versions or set retention.

      # The second half catches the first refusal, whose series has no earlier sample.
      - alert: CkptdUploadsRefused
        expr: >
          sum by (instance) (
            increase(ckptd_http_requests_total{code="507"}[10m]) > 0
            or ckptd_http_requests_total{code="507"}
            unless ckptd_http_requests_total{code="507"} offset 10m)
        labels: {severity: critical}
        annotations:
          summary: The store is full, and checkpoints are not being saved.

      - alert: CkptdServerErrors
        expr: sum by (instance) (rate(ckptd_http_requests_total{code="500"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests keep failing with 500. The log has each one's cause.

      - alert: CkptdSaturated
        expr: ckptd_http_active_requests / ckptd_http_max_requests > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nearly every {{ $labels.kind }} place is taken. Raise its limit or add a replica."

      - alert: CkptdCollectionFails
        expr: ckptd_last_collection_failed == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Deleted space is not coming back. GET /v1/status has the error.

      # A run that has been quiet for a day is taken to have ended.
      - alert: CkptdRunStoppedSaving
        expr: time() - max by (run) (ckptd_last_commit_timestamp_seconds) > 3 * 3600 < 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "Run {{ $labels.run }} has committed nothing for three hours."

      - alert: CkptdLatestSaveHasNaNs
        expr: max by (run) (ckptd_latest_nan_elements) > 0
        labels: {severity: warning}
        annotations:
          summary: "The latest save of run {{ $labels.run }} has NaNs. Its /stats names the tensors."

# For `promtool test rules`: instance "ill" has every fault, and "well" has none.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'ckptd_index_up{instance="ill"}', values: 0+0x240}
      - {series: 'ckptd_index_up{instance="well"}', values: 1+0x240}
      - {series: 'ckptd_index_up{instance="read-only"}', values: 1+0x240}
      - {series: 'ckptd_index_writable{instance="read-only"}', values: 0+0x240}
      - {series: 'ckptd_index_writable{instance="ill"}', values: 0+0x240}
      - {series: 'ckptd_index_writable{instance="well"}', values: 1+0x240}
      - {series: 'ckptd_damaged_blobs{instance="ill"}', values: 1+0x240}
      - {series: 'ckptd_damaged_blobs{instance="well"}', values: 0+0x240}
      - {series: 'ckptd_index_sound{instance="ill"}', values: 0+0x240}
      - {series: 'ckptd_index_sound{instance="well"}', values: 1+0x240}
      - {series: 'ckptd_free_bytes{instance="ill"}', values: 3+0x240}
      - {series: 'ckptd_stored_bytes{instance="ill"}', values: 97+0x240}
      - {series: 'ckptd_free_bytes{instance="well"}', values: 20+0x240}
      - {series: 'ckptd_stored_bytes{instance="well"}', values: 80+0x240}
      - {series: 'ckptd_http_requests_total{instance="ill",code="507"}', values: _x235 1+0x4}
      - {series: 'ckptd_http_requests_total{instance="well",code="507"}', values: 1+0x240}
      - {series: 'ckptd_http_requests_total{instance="ill",code="500"}', values: 0+1x240}
      - {series: 'ckptd_http_requests_total{instance="well",code="200"}', values: 0+1x240}
      - {series: 'ckptd_http_active_requests{instance="ill"}', values: 500+0x240}
      - {series: 'ckptd_http_max_requests{instance="ill"}', values: 512+0x240}
      - {series: 'ckptd_http_active_requests{instance="well"}', values: 100+0x240}
      - {series: 'ckptd_http_max_requests{instance="well"}', values: 512+0x240}
      - {series: 'ckptd_last_collection_failed{instance="ill"}', values: 1+0x240}
      - {series: 'ckptd_last_collection_failed{instance="well"}', values: 0+0x240}
      - {series: 'ckptd_last_commit_timestamp_seconds{run="stuck"}', values: 0+0x240}
      - {series: 'ckptd_last_commit_timestamp_seconds{run="saving"}', values: 0+60x240}
      - {series: 'ckptd_last_commit_timestamp_seconds{run="ended"}', values: -90000+0x240}
      - {series: 'ckptd_latest_nan_elements{run="diverged"}', values: 0+0x200 7+0x39}
      - {series: 'ckptd_latest_nan_elements{run="recovered"}', values: 7+0x200 0+0x39}
    promql_expr_test:
      - expr: count by (alertname, instance, run) (ALERTS{alertstate="firing"})
        eval_time: 4h
        exp_samples:
          - {labels: '{alertname="CkptdDown",instance="ill"}', value: 1}
          - {labels: '{alertname="CkptdReadOnly",instance="read-only"}', value: 1}
          - {labels: '{alertname="CkptdDamagedBlobs",instance="ill"}', value: 1}
          - {labels: '{alertname="CkptdIndexUnsound",instance="ill"}', value: 1}
          - {labels: '{alertname="CkptdSpaceLow",instance="ill"}', value: 1}
          - {labels: '{alertname="CkptdUploadsRefused",instance="ill"}', value: 1}
          - {labels: '{alertname="CkptdServerErrors",instance="ill"}', value: 1}
          - {labels: '{alertname="CkptdSaturated",instance="ill"}', value: 1}
          - {labels: '{alertname="CkptdCollectionFails",instance="ill"}', value: 1}
          - {labels: '{alertname="CkptdRunStoppedSaving",run="stuck"}', value: 1}
          - {labels: '{alertname="CkptdLatestSaveHasNaNs",run="diverged"}', value: 1}

# Prometheus rules for one cluster, scraped under the job name "daybook".
groups:
  - name: daybook
    rules:
      - alert: DaybookDataUnreadable
        expr: max(daybook_cluster_ledgers_unrecoverable) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} ledgers cannot be read whole. Start the bookies that are down, on the disks that they had."
      - alert: DaybookDataDamaged
        expr: max(daybook_cluster_segments_damaged + daybook_cluster_logs_damaged) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} segments and logs cannot be read whole. Run `ledgerctl cluster damage`."
      - alert: DaybookMetadataUnreachable
        expr: daybook_metadata_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach ZooKeeper. Only appends to open ledgers go on."
      - alert: DaybookHalted
        expr: daybook_halted == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has found the metadata lost or out of date, and serves no one. Run `ledgerctl metadata restore`."
      - alert: DaybookDiskFailed
        expr: daybook_bookie_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "A write has failed on bookie {{ $labels.bookie }}. Read its log, then restart it or replace its disk."
      - alert: DaybookCallsFailing
        expr: sum(rate(daybook_calls_total{service=~"StorageService|LogService", code=~"Unavailable|DataLoss|Internal|ResourceExhausted"}[5m])) > 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Clients' calls keep failing. Run `ledgerctl cluster check`."
      - alert: DaybookServerDown
        expr: up{job="daybook"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Start it, or decommission its bookie."
      - alert: DaybookRepairStuck
        expr: max(daybook_cluster_ledgers_under_replicated) > 0 and sum(rate(daybook_bookie_repaired_bytes_total[10m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ledgers lack a copy, and none is being made. Repair needs a spare bookie with room."
      - alert: DaybookRecordsUndecodable
        expr: max(daybook_cluster_records_undecodable) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} metadata records cannot be decoded. Run `ledgerctl cluster damage`."
      - alert: DaybookNotAudited
        expr: absent(daybook_cluster_segments_damaged) or time() - max(daybook_cluster_audit_timestamp_seconds) > 6 * 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "No server audits the cluster, so lost copies go unseen. Check `ledgerctl config get repair`."
      - alert: DaybookDiskFilling
        expr: daybook_bookie_free_bytes / daybook_bookie_disk_bytes < 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Bookie {{ $labels.bookie }} has {{ $value | humanizePercentage }} of its disk left. Delete data, or add bookies."
      - alert: DaybookDiskDamaged
        expr: increase(daybook_bookie_failed_reads_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Bookie {{ $labels.bookie }} has met damage. Repair mends it; replace the disk if it recurs."
      - alert: DaybookCertificateExpiring
        expr: daybook_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}. Replace its files."
      - alert: DaybookSlowDisk
        expr: histogram_quantile(0.99, rate(daybook_bookie_add_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Bookie {{ $labels.bookie }} takes {{ $value | humanizeDuration }} to sync an add, at p99."

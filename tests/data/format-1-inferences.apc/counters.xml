<?xml version="1.0" encoding="UTF-8"?>
<counters supports-multiple-ebs="yes">
  <counter name="Perf_Hardware_user" />
  <counter name="Perf_Hardware_system" />
  <counter name="Perf_Hardware_switch" />
  <counter name="Perf_Hardware_irq" />
  <counter name="Perf_Hardware_softirq" />
  <counter name="Linux_cpu_wait_contention" />
  <counter name="Linux_cpu_wait_io" />
  <counter name="PERF_COUNT_SW_CPU_CLOCK" />
  <counter name="PERF_COUNT_SW_TASK_CLOCK" />
  <counter name="PERF_COUNT_SW_PAGE_FAULTS" />
  <counter name="PERF_COUNT_SW_CONTEXT_SWITCHES" />
  <counter name="PERF_COUNT_SW_CPU_MIGRATIONS" />
  <counter name="PERF_COUNT_SW_PAGE_FAULTS_MIN" />
  <counter name="PERF_COUNT_SW_PAGE_FAULTS_MAJ" />
  <counter name="PERF_COUNT_SW_ALIGNMENT_FAULTS" />
  <counter name="PERF_COUNT_SW_EMULATION_FAULTS" />
  <counter name="ftrace_block_block_rq_complete" />
  <counter name="ftrace_block_block_rq_issue" />
  <counter name="ftrace_ext4_ext4_da_write" />
  <counter name="ftrace_kmem_kmalloc" />
  <counter name="ftrace_power_cpu_frequency" />
  <counter name="ftrace_power_cpu_idle" />
  <counter name="ftrace_raw_syscalls_sys_enter" />
  <counter name="ftrace_sched_sched_wakeup" />
  <counter name="cpu_busy" />
  <counter name="Linux_meminfo_memused2" />
  <counter name="Linux_meminfo_memfree" />
  <counter name="Linux_meminfo_bufferram" />
  <counter name="Linux_meminfo_cached" />
  <counter name="Linux_meminfo_slab" />
  <counter name="Linux_net_rx" />
  <counter name="Linux_net_tx" />
  <counter name="Linux_block_rq_rd" />
  <counter name="Linux_block_rq_wr" />
  <counter name="diskstats_loop0_reads" />
  <counter name="diskstats_loop0_writes" />
  <counter name="diskstats_loop1_reads" />
  <counter name="diskstats_loop1_writes" />
  <counter name="diskstats_loop2_reads" />
  <counter name="diskstats_loop2_writes" />
  <counter name="diskstats_loop3_reads" />
  <counter name="diskstats_loop3_writes" />
  <counter name="diskstats_loop4_reads" />
  <counter name="diskstats_loop4_writes" />
  <counter name="diskstats_loop5_reads" />
  <counter name="diskstats_loop5_writes" />
  <counter name="diskstats_loop6_reads" />
  <counter name="diskstats_loop6_writes" />
  <counter name="diskstats_loop7_reads" />
  <counter name="diskstats_loop7_writes" />
  <counter name="diskstats_vda_reads" />
  <counter name="diskstats_vda_writes" />
  <counter name="diskstats_zram0_reads" />
  <counter name="diskstats_zram0_writes" />
  <counter name="power_ina226" />
  <counter name="hwmon_ina226-virtual-0_1_0" />
  <counter name="app_pss" />
  <counter name="app_private_dirty" />
  <counter name="app_private_clean" />
  <counter name="ArmNN_ArmNN_Runtime_Network_loads" />
  <counter name="ArmNN_ArmNN_Runtime_Network_unloads" />
  <counter name="ArmNN_ArmNN_Runtime_Backends_registered" />
  <counter name="ArmNN_ArmNN_Runtime_Backends_unregistered" />
  <counter name="ArmNN_ArmNN_Runtime_Inferences_run" />
  <counter name="pyagent_cpu_time" />
  <counter name="pyagent_lost" />
  <counter name="power_daq0" />
  <setup_warnings>pyagent
no hardware counters: the kernel shows no PMU; on a board enable it in the device tree, in a virtual machine pass it through|</setup_warnings>
  <other_warnings />
  <cluster id="0" name="Perf_Hardware" />
  <cpu id="0" cluster="0" />
  <cpu id="1" cluster="0" />
</counters>

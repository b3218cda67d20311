<?xml version="1.0" encoding="UTF-8"?>
<events>
  <counter_set name="Perf_Hardware_cnt" count="6" />
  <category name="Perf_Hardware" counter_set="Perf_Hardware_cnt">
    <event counter="Perf_Hardware_ccnt" event="0x0" title="CPU (Perf_Hardware)" name="Cycles" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event event="0x1" title="CPU (Perf_Hardware)" name="instructions" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event event="0x2" title="CPU (Perf_Hardware)" name="cache_references" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event event="0x3" title="CPU (Perf_Hardware)" name="cache_misses" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event event="0x4" title="CPU (Perf_Hardware)" name="branches" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event event="0x5" title="CPU (Perf_Hardware)" name="branch_misses" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event event="0x6" title="CPU (Perf_Hardware)" name="bus_cycles" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event event="0x7" title="CPU (Perf_Hardware)" name="stalled_cycles_frontend" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event event="0x8" title="CPU (Perf_Hardware)" name="stalled_cycles_backend" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
  </category>
  <category name="Linux">
    <event counter="Perf_Hardware_user" title="CPU activity (Perf_Hardware)" name="User" class="activity" multiplier="0.0001" per_cpu="yes" derived="yes" percentage="yes" average_cores="yes" average_selection="yes" />
    <event counter="Perf_Hardware_system" title="CPU activity (Perf_Hardware)" name="System" class="activity" multiplier="0.0001" per_cpu="yes" derived="yes" percentage="yes" average_cores="yes" average_selection="yes" />
    <event counter="Perf_Hardware_switch" title="Scheduler (Perf_Hardware)" name="switch" class="delta" per_cpu="yes" />
    <event counter="Perf_Hardware_irq" title="Scheduler (Perf_Hardware)" name="irq" class="delta" per_cpu="yes" />
    <event counter="Perf_Hardware_softirq" title="Scheduler (Perf_Hardware)" name="softirq" class="delta" per_cpu="yes" />
    <event counter="Linux_cpu_wait_contention" title="CPU wait" name="Contention" class="activity" multiplier="0.0001" per_cpu="yes" derived="yes" percentage="yes" average_cores="yes" average_selection="yes" />
    <event counter="Linux_cpu_wait_io" title="CPU wait" name="I/O" class="activity" multiplier="0.0001" per_cpu="yes" derived="yes" percentage="yes" average_cores="yes" average_selection="yes" />
    <event counter="cpu_busy" title="CPU" name="Busy" description="Share of time that a core was not idle, whatever ran on it" class="absolute" units="%" multiplier="0.01" per_cpu="yes" display="average" average_cores="yes" />
    <event counter="Linux_meminfo_memused2" title="Memory" name="Used" description="Total less free, caches included" class="absolute" units="B" />
    <event counter="Linux_meminfo_memfree" title="Memory" name="Free" class="absolute" units="B" display="minimum" />
    <event counter="Linux_meminfo_bufferram" title="Memory" name="Buffers" class="absolute" units="B" />
    <event counter="Linux_meminfo_cached" title="Memory" name="Page cache" class="absolute" units="B" />
    <event counter="Linux_meminfo_slab" title="Memory" name="Slab" class="absolute" units="B" />
    <event counter="Linux_net_rx" title="Network" name="Received" description="All interfaces, loopback included" class="delta" units="B" />
    <event counter="Linux_net_tx" title="Network" name="Sent" description="All interfaces, loopback included" class="delta" units="B" />
    <event counter="Linux_block_rq_rd" title="Disk" name="Read" description="All disks" class="delta" units="B" />
    <event counter="Linux_block_rq_wr" title="Disk" name="Written" description="All disks" class="delta" units="B" />
    <event counter="Perf_Hardware_freq" title="Clock" name="Perf_Hardware" description="The clock that cpufreq asked for" class="absolute" units="Hz" per_cpu="yes" average_cores="yes" rendering_type="line" series_composition="overlay" />
    <event counter="app_pss" title="Program memory" name="PSS" description="Resident memory, with each shared page divided among the processes that map it" class="absolute" units="B" />
    <event counter="app_private_dirty" title="Program memory" name="Private, dirty" description="Its own and modified (heap, tensors): cannot be dropped" class="absolute" units="B" />
    <event counter="app_private_clean" title="Program memory" name="Private, clean" description="Its own and unmodified (code, a mapped model): can be dropped" class="absolute" units="B" />
  </category>
  <category name="Perf software">
    <event counter="PERF_COUNT_SW_CPU_CLOCK" title="Kernel events" name="Cpu clock" class="delta" units="s" multiplier="1e-09" per_cpu="yes" supports_event_based_sampling="yes" />
    <event counter="PERF_COUNT_SW_TASK_CLOCK" title="Kernel events" name="Task clock" class="delta" units="s" multiplier="1e-09" per_cpu="yes" supports_event_based_sampling="yes" />
    <event counter="PERF_COUNT_SW_PAGE_FAULTS" title="Kernel events" name="Page faults" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event counter="PERF_COUNT_SW_CONTEXT_SWITCHES" title="Kernel events" name="Context switches" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event counter="PERF_COUNT_SW_CPU_MIGRATIONS" title="Kernel events" name="Cpu migrations" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event counter="PERF_COUNT_SW_PAGE_FAULTS_MIN" title="Kernel events" name="Page faults min" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event counter="PERF_COUNT_SW_PAGE_FAULTS_MAJ" title="Kernel events" name="Page faults maj" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event counter="PERF_COUNT_SW_ALIGNMENT_FAULTS" title="Kernel events" name="Alignment faults" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
    <event counter="PERF_COUNT_SW_EMULATION_FAULTS" title="Kernel events" name="Emulation faults" class="delta" per_cpu="yes" supports_event_based_sampling="yes" />
  </category>
  <category name="Ftrace">
    <event counter="ftrace_block_block_rq_complete" title="Tracepoints" name="block/block_rq_complete" class="incident" tracepoint="block/block_rq_complete" />
    <event counter="ftrace_block_block_rq_issue" title="Tracepoints" name="block/block_rq_issue" class="incident" tracepoint="block/block_rq_issue" />
    <event counter="ftrace_ext4_ext4_da_write" title="Tracepoints" name="ext4/ext4_da_write_end" class="incident" units="B" tracepoint="ext4/ext4_da_write_end" arg="len" />
    <event counter="ftrace_kmem_kmalloc" title="Tracepoints" name="kmem/kmalloc" class="incident" units="B" tracepoint="kmem/kmalloc" arg="bytes_alloc" />
    <event counter="ftrace_power_cpu_frequency" title="Tracepoints" name="power/cpu_frequency" class="incident" tracepoint="power/cpu_frequency" />
    <event counter="ftrace_power_cpu_idle" title="Tracepoints" name="power/cpu_idle" class="incident" tracepoint="power/cpu_idle" />
    <event counter="ftrace_raw_syscalls_sys_enter" title="Tracepoints" name="raw_syscalls/sys_enter" class="incident" tracepoint="raw_syscalls/sys_enter" />
    <event counter="ftrace_sched_sched_wakeup" title="Tracepoints" name="sched/sched_wakeup" class="incident" tracepoint="sched/sched_wakeup" />
  </category>
  <category name="Disks">
    <event counter="diskstats_loop0_reads" title="Disk loop0" name="Read" class="delta" units="B" />
    <event counter="diskstats_loop0_writes" title="Disk loop0" name="Written" class="delta" units="B" />
    <event counter="diskstats_loop1_reads" title="Disk loop1" name="Read" class="delta" units="B" />
    <event counter="diskstats_loop1_writes" title="Disk loop1" name="Written" class="delta" units="B" />
    <event counter="diskstats_loop2_reads" title="Disk loop2" name="Read" class="delta" units="B" />
    <event counter="diskstats_loop2_writes" title="Disk loop2" name="Written" class="delta" units="B" />
    <event counter="diskstats_loop3_reads" title="Disk loop3" name="Read" class="delta" units="B" />
    <event counter="diskstats_loop3_writes" title="Disk loop3" name="Written" class="delta" units="B" />
    <event counter="diskstats_loop4_reads" title="Disk loop4" name="Read" class="delta" units="B" />
    <event counter="diskstats_loop4_writes" title="Disk loop4" name="Written" class="delta" units="B" />
    <event counter="diskstats_loop5_reads" title="Disk loop5" name="Read" class="delta" units="B" />
    <event counter="diskstats_loop5_writes" title="Disk loop5" name="Written" class="delta" units="B" />
    <event counter="diskstats_loop6_reads" title="Disk loop6" name="Read" class="delta" units="B" />
    <event counter="diskstats_loop6_writes" title="Disk loop6" name="Written" class="delta" units="B" />
    <event counter="diskstats_loop7_reads" title="Disk loop7" name="Read" class="delta" units="B" />
    <event counter="diskstats_loop7_writes" title="Disk loop7" name="Written" class="delta" units="B" />
    <event counter="diskstats_vda_reads" title="Disk vda" name="Read" class="delta" units="B" />
    <event counter="diskstats_vda_writes" title="Disk vda" name="Written" class="delta" units="B" />
    <event counter="diskstats_zram0_reads" title="Disk zram0" name="Read" class="delta" units="B" />
    <event counter="diskstats_zram0_writes" title="Disk zram0" name="Written" class="delta" units="B" />
  </category>
  <category name="Accelerators">
    <event counter="gpu_busy" title="GPU" name="busy" description="Share of time with a job running, at whatever clock." class="absolute" units="%" />
    <event counter="npu_busy" title="NPU" name="busy" description="Share of time with a job running, at whatever clock." class="absolute" units="%" />
    <event counter="dsp_awake" title="DSP" name="awake" description="Share of time powered: an upper bound on busy, not a load." class="absolute" units="%" />
  </category>
  <category name="Power">
    <event counter="power_ina226" title="Power" name="ina226" class="absolute" units="W" multiplier="1e-06" display="average" rendering_type="line" series_composition="overlay" pyagent_kind="gauge" pyagent_window_s="0" pyagent_source="/srv/root/sys/class/hwmon/hwmon0/power1_input" />
    <event counter="power_daq0" title="Power" name="Channel 0" class="absolute" units="W" multiplier="0.001" display="average" pyagent_kind="meter" pyagent_window_s="0.001" />
  </category>
  <category name="Temperatures">
    <event counter="temp_board" title="Temperature" name="board" class="absolute" units="°C" />
  </category>
  <category name="Hardware Monitor">
    <event counter="hwmon_ina226-virtual-0_1_0" title="Power" name="power1" class="absolute" units="W" multiplier="1e-06" rendering_type="line" series_composition="overlay" />
  </category>
  <category name="ArmNN_Runtime">
    <event counter="ArmNN_ArmNN_Runtime_Network_loads" title="ArmNN_Runtime" name="Network loads" class="delta" units="networks" pyagent_optional="yes" />
    <event counter="ArmNN_ArmNN_Runtime_Network_unloads" title="ArmNN_Runtime" name="Network unloads" class="delta" units="networks" pyagent_optional="yes" />
    <event counter="ArmNN_ArmNN_Runtime_Backends_registered" title="ArmNN_Runtime" name="Backends registered" class="delta" units="backends" pyagent_optional="yes" />
    <event counter="ArmNN_ArmNN_Runtime_Backends_unregistered" title="ArmNN_Runtime" name="Backends unregistered" class="delta" units="backends" pyagent_optional="yes" />
    <event counter="ArmNN_ArmNN_Runtime_Inferences_run" title="ArmNN_Runtime" name="Inferences run" class="delta" units="inferences" pyagent_optional="yes" />
  </category>
  <category name="pyagent">
    <event counter="pyagent_cpu_time" title="pyagent" name="CPU time" class="delta" units="s" multiplier="1e-06" />
    <event counter="pyagent_lost" title="pyagent" name="Lost" description="Perf records lost, frames dropped and ticks missed" class="delta" />
  </category>
</events>

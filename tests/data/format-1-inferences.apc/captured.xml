<?xml version="1.0" encoding="UTF-8"?>
<captured version="1" backtrace_processing="perf" type="Perf" protocol="950" product="972" product_tag="main" created="1799066483">
  <target name="unknown" sample_rate="101" sample_rate_gpu="101" cores="2" gpu_cores="0" cpuid="0xfffff" os="linux" gatord_src_md5sum="00000000000000000000000000000000" gatord_build_id="pyagent-0.2.0" supports_live="yes" local_capture="yes" />
  <counters>
    <counter key="0x12" type="Perf_Hardware_user" />
    <counter key="0x14" type="Perf_Hardware_system" />
    <counter key="0x1c" type="Linux_cpu_wait_contention" />
    <counter key="0x24" type="PERF_COUNT_SW_PAGE_FAULTS" />
    <counter key="0x42" type="cpu_busy" />
    <counter key="0x44" type="Linux_meminfo_memused2" />
    <counter key="0x46" type="Linux_meminfo_memfree" />
    <counter key="0x48" type="Linux_meminfo_bufferram" />
    <counter key="0x4a" type="Linux_meminfo_cached" />
    <counter key="0x4c" type="Linux_meminfo_slab" />
    <counter key="0x4e" type="Linux_net_rx" />
    <counter key="0x50" type="Linux_net_tx" />
    <counter key="0x52" type="Linux_block_rq_rd" />
    <counter key="0x54" type="Linux_block_rq_wr" />
    <counter key="0x86" type="power_ina226" />
    <counter key="0x8c" type="app_pss" />
    <counter key="0x8e" type="app_private_dirty" />
    <counter key="0x90" type="app_private_clean" />
    <counter key="0x92" type="ArmNN_ArmNN_Runtime_Network_loads" />
    <counter key="0x94" type="ArmNN_ArmNN_Runtime_Network_unloads" />
    <counter key="0x96" type="ArmNN_ArmNN_Runtime_Backends_registered" />
    <counter key="0x98" type="ArmNN_ArmNN_Runtime_Backends_unregistered" />
    <counter key="0x9a" type="ArmNN_ArmNN_Runtime_Inferences_run" />
    <counter key="0x9c" type="pyagent_cpu_time" />
    <counter key="0x9e" type="pyagent_lost" />
    <counter key="0xa0" type="power_daq0" />
  </counters>
</captured>

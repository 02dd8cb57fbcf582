# SPDX-License-Identifier: GPL-2.0
"""QEMU's command line for one node."""

from dataclasses import dataclass

from . import host, shares
from .arch import ARM64, Arch
from .cache import LABLIB, SCRIPTS
from .network import Nic
from .spec import RunSpec
from .stage import Stage

# The lab's virtio devices bypass both. The default of 64 MiB bounces too few transfers at once.
_DMA_WORDS = {
    None: "dma_debug=off",
    "swiotlb": "swiotlb=131072,force",
    "iommu": "intel_iommu=on iommu.strict=1 iommu.passthrough=0",
}


@dataclass(frozen=True)
class Descriptors:
    """The open files that QEMU inherits, beside its network cables."""

    console: int
    port: int
    monitor: int
    capture: int | None


def _machine(spec: RunSpec, arch: Arch) -> list[str]:
    counting = ["-icount", "shift=0"] if spec.icount else []
    if arch == ARM64:
        # It has 16 KiB pages, and none of the features that are slow to emulate.
        return ["qemu-system-aarch64", "-machine", "virt", "-cpu", "neoverse-n1", *counting]
    if host.has_kvm() and not spec.icount:
        processor = ["-accel", "kvm", "-cpu", "host"]
    else:
        processor = ["-accel", "tcg", "-cpu", "max,la57=off", *counting]
    if spec.dma == "iommu":
        machine = ["-machine", "q35", "-device", "intel-iommu,intremap=off"]
    else:
        machine = ["-machine", "pc"]
    return ["qemu-system-x86_64", *machine, *processor]


def _adapter(spec: RunSpec) -> list[str]:
    """Return the PCI function that an imitated adapter maps for. Its memory serves P2PDMA."""
    memory = ["-object", "memory-backend-ram,id=adapter,size=4M"]
    return [*memory, "-device", "ivshmem-plain,memdev=adapter"] if spec.imitates else []


def _topology(spec: RunSpec, *, virtiofs: bool) -> list[str]:
    # virtiofsd reads and writes the guest's memory.
    backend = "memory-backend-memfd,share=on" if virtiofs else "memory-backend-ram"
    memory, cpus = spec.memory // spec.numa, spec.cpus // spec.numa
    words = ["-m", f"{memory * spec.numa}M", "-smp", f"{spec.cpus},sockets={spec.numa}"]
    for index in range(spec.numa if spec.numa > 1 or virtiofs else 0):
        members = f"{index * cpus}-{(index + 1) * cpus - 1}"
        words += ["-object", f"{backend},id=ram{index},size={memory}M"]
        words += ["-numa", f"node,memdev=ram{index},cpus={members}"]
    return words


def _clock(spec: RunSpec) -> list[str]:
    """An emulated CPU reads the host's counter, and on a busy host would misjudge its rate."""
    khz = None if spec.icount or host.has_kvm() else host.tsc_khz()
    return [f"tsc_early_khz={khz}"] if khz else []


def _kernel(spec: RunSpec, stage: Stage, number: int) -> list[str]:
    kernel = spec.kernels[number - 1]
    boot, init = kernel.bootable(), f'"{SCRIPTS}/guest/init"'
    file_system, flags = shares.root_mount(virtiofs=spec.uses_virtiofs(kernel))
    # An emulated CPU loses time whenever the host is busy; the clock is not at fault.
    x86 = ["console=ttyS0 tsc=reliable no_timer_check", *_clock(spec)]
    words = [
        *(["console=ttyAMA0"] if kernel.arch == ARM64 else x86),
        "loglevel=5 printk.devkmsg=on sysctl.kernel.hung_task_timeout_secs=60",
        "bonding.max_bonds=0 dummy.numdummies=0",
        f"LAB_ROOT_FLAGS={flags} LAB_INIT={init}"
        if boot.initramfs
        else f"root=/dev/root rootfstype={file_system} rootflags={flags} ro init={init}",
        _DMA_WORDS[spec.dma],
        f'NODE={number} LAB_FS={file_system} LAB_STAGE="{stage.files_of(kernel)}"',
        *spec.append,
    ]
    if file_system == "virtiofs":
        # QEMU does not see virtiofsd fill a page, and would run the code that it translated from
        # the page before. It does see the guest clear it.
        words.append("init_on_alloc=1")
    initramfs = ["-initrd", str(boot.initramfs)] if boot.initramfs else []
    return ["-kernel", str(spec.image or boot.image), *initramfs, "-append", " ".join(words)]


def _network(nics: list[Nic], mtu: int, capture: int | None) -> list[str]:
    # Only so does virtio-net take its buffers from no page pool. rxe frees packets with
    # interrupts off when a queue pair fails, and with such buffers that can deadlock.
    plain_buffers = f"mrg_rxbuf=off,host_mtu={max(mtu, 9000)}"
    words = []
    for nic in nics:
        cable = f"{nic.name}-cable"
        device = f"id={nic.name},netdev={cable},mac={nic.mac},rx_queue_size=1024,romfile="
        words += ["-netdev", f"dgram,id={cable},local.type=fd,local.str={nic.cable.fileno()}"]
        words += ["-device", f"virtio-net-pci,{device},{plain_buffers}"]
    if capture is not None:
        words += ["-object", f"filter-dump,id=pcap,netdev=eth0-cable,file=/proc/self/fd/{capture}"]
    return words


def _channels(fds: Descriptors, terminal: str | None) -> list[str]:
    words = [
        *("-chardev", f"socket,id=console,fd={fds.console}", "-serial", "chardev:console"),
        *("-chardev", f"socket,id=monitor,fd={fds.monitor}", "-mon", "monitor,mode=control"),
        *("-device", "virtio-serial-pci,max_ports=2"),
        *("-chardev", f"socket,id=port,fd={fds.port}"),
        *("-device", "virtserialport,chardev=port,nr=1"),
    ]
    if terminal:
        words += ["-chardev", f"socket,id=terminal,path={terminal},server=on,wait=off"]
        words += ["-device", "virtconsole,chardev=terminal,nr=0"]
    return words


def terminal_socket(number: int) -> str:
    """Name a shell's socket. It is relative to the stage, as socket paths must be short."""
    return f"terminal{number}"


def command(
    spec: RunSpec, stage: Stage, number: int, nics: list[Nic], fds: Descriptors
) -> list[str]:
    """Return the command for node `number`, to be run in the root, which it exports."""
    kernel = spec.kernels[number - 1]
    arch, virtiofs = kernel.arch, spec.uses_virtiofs(kernel)
    servers, devices = shares.export(spec, stage, virtiofs=virtiofs)
    userland = str(arch.userland) if arch.is_foreign else ""
    return [
        *("sh", str(LABLIB / "export.sh"), str(shares.GUEST_ROOT), userland),
        *servers,
        *_machine(spec, arch),
        *("-name", f"ko2iblnd-lab-node{number}"),
        *("-nodefaults", "-no-user-config", "-display", "none"),
        *_topology(spec, virtiofs=virtiofs),
        *_kernel(spec, stage, number),
        *devices,
        *_adapter(spec),
        *_network(nics, spec.mtu, fds.capture),
        *_channels(fds, None if spec.script else terminal_socket(number)),
    ]

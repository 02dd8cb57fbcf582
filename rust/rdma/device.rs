// SPDX-License-Identifier: GPL-2.0

//! Devices, their arrival and removal, and protection domains.

use super::{
    buffer::Mappings,
    quirks::{Provider, Quirks},
};
use crate::{
    bindings,
    os::{
        fault, mem,
        wait::{UseCount, UseGuard},
    },
};
use core::{fmt, ptr::NonNull};
use kernel::{
    container_of,
    error::{from_err_ptr, from_result, to_result},
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        Arc, Mutex,
    },
    types::Opaque,
};

kernel::sync::global_lock! {
    // SAFETY: `Client::new` initializes it, once, before anything else can use it.
    unsafe(uninit) static DEVICES: Mutex<KVec<Arc<Record>>> = KVec::new();
}

/// The module's registration with the RDMA core. There is one in a module's life.
///
/// Dropping it waits until every [`Device`] is gone.
pub(crate) struct Client(Pin<KBox<Opaque<bindings::ib_client>>>);

// SAFETY: A client may be unregistered on any thread.
unsafe impl Send for Client {}
// SAFETY: Its methods only use `DEVICES`.
unsafe impl Sync for Client {}

impl Client {
    /// Registers.
    pub(crate) fn new(name: &'static CStr) -> Result<Self> {
        static CREATED: Atomic<bool> = Atomic::new(false);

        if CREATED.xchg(true, Full) {
            return Err(EBUSY);
        }
        // SAFETY: This runs once, and only a `Client` leads to other uses of the lock.
        unsafe { DEVICES.init() };

        let raw = Opaque::new(bindings::ib_client {
            name: name.as_char_ptr(),
            add: Some(Self::add),
            remove: Some(Self::remove),
            ..Default::default()
        });
        let raw = mem::allocate(|| KBox::pin(raw, GFP_KERNEL))?;

        fault::check(ENOMEM)?;
        // SAFETY: The client is pinned, and `drop` unregisters it before it is freed.
        to_result(unsafe { bindings::ib_register_client(raw.get()) })?;
        Ok(Self(raw))
    }

    /// The device at `raw`, unless it is being removed.
    pub(super) fn find(&self, raw: *mut bindings::ib_device) -> Option<Device> {
        let devices = DEVICES.lock();

        devices
            .iter()
            .find(|record| record.raw == raw)
            .map(Device::of)
    }

    /// The first device that the module's client knows.
    ///
    /// # Safety
    ///
    /// That client must have been created.
    #[cfg(ko2iblnd_kunit)]
    pub(super) unsafe fn first_device() -> Option<Device> {
        DEVICES.lock().first().map(Device::of)
    }

    /// Some device that is not `device`.
    #[cfg(ko2iblnd_test)]
    pub(super) fn other_than(&self, device: &Device) -> Option<Device> {
        let devices = DEVICES.lock();

        devices
            .iter()
            .find(|record| record.raw != device.as_raw())
            .map(Device::of)
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this, as a client's `add`.
    unsafe extern "C" fn add(raw: *mut bindings::ib_device) -> c_int {
        from_result(|| {
            let record = mem::arc(try_pin_init!(Record {
                            users: UseCount::new()?,
                            removed: Atomic::new(false),
                            failed: Atomic::new(false),
            failures: Atomic::new(0),
                            events <- Opaque::new(bindings::ib_event_handler {
                                device: raw,
                                handler: Some(Record::event),
                                ..Default::default()
                            }),
                            watchers <- new_mutex!(KVec::new()),
                            mappings <- Mappings::new(raw),
                            raw,
                        }))?;

            mem::allocate(|| DEVICES.lock().push(record.clone(), GFP_KERNEL))?;
            // SAFETY: The handler is pinned in the record, which the list keeps until `remove`.
            unsafe { bindings::ib_register_event_handler(record.events.get()) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this, as a client's `remove`.
    unsafe extern "C" fn remove(raw: *mut bindings::ib_device, _data: *mut c_void) {
        let mut devices = DEVICES.lock();
        let index = devices.iter().position(|record| record.raw == raw);
        let Some(record) = index.and_then(|index| devices.remove(index).ok()) else {
            return;
        };
        drop(devices);

        // SAFETY: `add` registered it. No call of the handler follows this one's return.
        unsafe { bindings::ib_unregister_event_handler(record.events.get()) };
        record.removed.store(true, Release);
        record.notify();
        record.users.wait();
        record.mappings.revoke();
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: `new` registered it.
        unsafe { bindings::ib_unregister_client(self.0.get()) };
        // A static is never dropped, so free the empty list's storage here.
        *DEVICES.lock() = KVec::new();
    }
}

/// What is known of a device. It outlives the device while buffers do.
#[pin_data]
pub(super) struct Record {
    raw: *mut bindings::ib_device,
    users: Arc<UseCount>,
    removed: Atomic<bool>,
    /// Set from a fatal event until a port is active again.
    failed: Atomic<bool>,
    failures: Atomic<u32>,
    #[pin]
    events: Opaque<bindings::ib_event_handler>,
    #[pin]
    watchers: Mutex<KVec<Arc<dyn Watcher>>>,
    #[pin]
    pub(super) mappings: Mappings,
}

// SAFETY: Verbs may be called on any thread, and the core alone uses `events`.
unsafe impl Send for Record {}
// SAFETY: Likewise.
unsafe impl Sync for Record {}

impl Record {
    fn notify(&self) {
        for watcher in self.watchers.lock().iter() {
            watcher.clone().device_changed();
        }
    }

    /// # Safety
    ///
    /// `handler` must be the field of a live record, and `event` valid. The caller may sleep.
    unsafe extern "C" fn event(
        handler: *mut bindings::ib_event_handler,
        event: *mut bindings::ib_event,
    ) {
        // SAFETY: As the caller promises.
        let record = unsafe { &*container_of!(Opaque::cast_from(handler), Record, events) };

        // SAFETY: As the caller promises.
        match unsafe { (*event).event } {
            bindings::IB_EVENT_DEVICE_FATAL => {
                record.failed.store(true, Release);
                record.failures.fetch_add(1, Full);
            }
            bindings::IB_EVENT_PORT_ACTIVE => record.failed.store(false, Release),
            bindings::IB_EVENT_PORT_ERR | bindings::IB_EVENT_GID_CHANGE => {}
            _ => return,
        }
        record.notify();
    }
}

/// Is told when a device fails, a port changes, or the device is being removed.
pub(crate) trait Watcher: Send + Sync {
    /// Should only queue work. On removal, that work must drop all that holds the [`Device`].
    fn device_changed(self: Arc<Self>);
}

/// Keeps a [`Watcher`] subscribed.
pub(crate) struct Watch {
    device: Device,
    watcher: Arc<dyn Watcher>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watchers = self.device.record.watchers.lock();

        if let Some(index) = watchers.iter().position(|w| Arc::ptr_eq(w, &self.watcher)) {
            let _ = watchers.remove(index);
        }
    }
}

/// What a device can do.
#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    /// The depth of a send or receive queue.
    pub(crate) queue_depth: u32,
    /// The gather entries of a work request.
    pub(crate) send_sges: u32,
    /// The entries of a completion queue.
    pub(crate) cq_entries: u32,
    /// The depth of a shared receive queue, 0 if it has none.
    pub(crate) srq_depth: u32,
    /// The pages of a fast-registration MR, 0 if it has none.
    pub(crate) mr_pages: u32,
    /// How many MRs it has, for all its users.
    pub(crate) mrs: u32,
    /// Whether an MR may have gaps.
    pub(crate) mr_gaps: bool,
    /// How many completion vectors it has.
    pub(crate) vectors: u32,
}

/// An RDMA device. Its removal waits until every clone is dropped.
///
/// # Invariants
///
/// `record.raw` is a registered device.
#[derive(Clone)]
pub(crate) struct Device {
    pub(super) record: Arc<Record>,
    _user: UseGuard,
}

impl Device {
    /// `record` is on the list of devices, which is locked.
    fn of(record: &Arc<Record>) -> Self {
        // INVARIANT: `remove` waits for guards after it has taken the record off the list.
        Self {
            record: record.clone(),
            _user: record.users.guard(),
        }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_device {
        self.record.raw
    }

    /// What it can do.
    #[inline(never)] // The attributes take much stack.
    pub(crate) fn capabilities(&self) -> Capabilities {
        // Linux 7.3 made some of these unsigned.
        fn count(value: impl TryInto<u32>) -> u32 {
            value.try_into().unwrap_or(0)
        }

        let mut attrs = bindings::ib_device_attr::default();
        // SAFETY: The device is registered, and these fields don't change while it is.
        let vectors = unsafe {
            bindings::ib_attrs(self.as_raw(), &mut attrs);
            (*self.as_raw()).num_comp_vectors
        };
        let registers = attrs.device_cap_flags & bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64 != 0;
        let queue_depth = count(attrs.max_qp_wr);
        #[cfg(ko2iblnd_test)]
        let queue_depth = match crate::os::params::test_max_qp_wr() {
            0 => queue_depth,
            pretended => queue_depth.min(pretended),
        };

        Capabilities {
            queue_depth,
            send_sges: count(attrs.max_send_sge),
            cq_entries: count(attrs.max_cqe),
            srq_depth: count(attrs.max_srq_wr) * u32::from(attrs.max_srq > 0),
            mr_pages: attrs.max_fast_reg_page_list_len * u32::from(registers),
            mrs: count(attrs.max_mr),
            mr_gaps: attrs.kernel_cap_flags & u64::from(bindings::IBK_SG_GAPS_REG) != 0,
            vectors: count(vectors),
        }
    }

    /// Whether `port` speaks iWARP.
    pub(super) fn is_iwarp(&self, port: u32) -> bool {
        // SAFETY: The device is registered, and has this port.
        self.has_port(port) && unsafe { bindings::rdma_protocol_iwarp(self.as_raw(), port) }
    }

    /// Its driver.
    pub(crate) fn provider(&self) -> Provider {
        // SAFETY: The device is registered.
        Provider::from_id(unsafe { bindings::ib_driver_id(self.as_raw()) })
    }

    /// How `port` behaves.
    pub(crate) fn quirks(&self, port: u32) -> Quirks {
        Quirks::of(self.provider(), self.is_iwarp(port))
    }

    /// The name of the transport of `port`.
    pub(crate) fn transport(&self, port: u32) -> &'static str {
        // SAFETY: The device is registered, and has this port.
        if self.has_port(port) && unsafe { bindings::rdma_protocol_roce(self.as_raw(), port) } {
            "roce"
        } else if self.is_iwarp(port) {
            "iwarp"
        } else {
            "infiniband"
        }
    }

    fn has_port(&self, port: u32) -> bool {
        // SAFETY: The device is registered, and the field doesn't change while it is.
        (1..=unsafe { (*self.as_raw()).phys_port_cnt }).contains(&port)
    }

    /// Whether `port` is active, and the device has not failed. May sleep.
    pub(crate) fn is_active(&self, port: u32) -> bool {
        let mut attr = bindings::ib_port_attr::default();

        // SAFETY: The device is registered, and the call checks the port number.
        let queried = unsafe { bindings::ib_query_port(self.as_raw(), port, &mut attr) } == 0;
        queried && attr.state == bindings::IB_PORT_ACTIVE && !self.has_failed()
    }

    /// Whether it has had a fatal event, and no port has become active since.
    pub(crate) fn has_failed(&self) -> bool {
        self.record.failed.load(Acquire)
    }

    /// How many fatal events it has had. What was made before one is not expected to work again.
    pub(crate) fn failures(&self) -> u32 {
        self.record.failures.load(Acquire)
    }

    /// The NUMA node that it is attached to, if that is known.
    pub(crate) fn numa_node(&self) -> Option<i32> {
        // SAFETY: The device is registered.
        Some(unsafe { bindings::ib_numa_node(self.as_raw()) }).filter(|&node| node >= 0)
    }

    /// Whether its DMA mappings may be of another PCI device's memory.
    pub(super) fn maps_p2p(&self) -> bool {
        // SAFETY: The device is registered.
        unsafe { bindings::ib_maps_p2p(self.as_raw()) }
    }

    /// Whether its removal is waiting.
    pub(crate) fn is_removed(&self) -> bool {
        self.record.removed.load(Acquire)
    }

    /// The `struct device` that does its DMA. Null for a software device.
    pub(crate) fn dma_device(&self) -> *mut c_void {
        // SAFETY: The device is registered.
        unsafe { bindings::ib_dma_device(self.as_raw()) }.cast()
    }

    /// Subscribes `watcher`. Check [`is_removed`](Self::is_removed) afterwards.
    pub(crate) fn watch(&self, watcher: Arc<dyn Watcher>) -> Result<Watch> {
        mem::allocate(|| {
            self.record
                .watchers
                .lock()
                .push(watcher.clone(), GFP_KERNEL)
        })?;
        Ok(Watch {
            device: self.clone(),
            watcher,
        })
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.record, &other.record)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: The device is registered. A copy that a rename tears is still an array of bytes.
        let name = unsafe { (&raw const (*self.as_raw()).name).read_volatile() };

        name.split(|&c| c == 0)
            .next()
            .unwrap_or_default()
            .escape_ascii()
            .fmt(f)
    }
}

/// A protection domain. It has no key that gives remote access to all memory.
///
/// # Invariants
///
/// `raw` is a protection domain of `device`.
pub(crate) struct Pd {
    raw: NonNull<bindings::ib_pd>,
    device: Device,
}

// SAFETY: Verbs may be called on any thread.
unsafe impl Send for Pd {}
// SAFETY: Likewise.
unsafe impl Sync for Pd {}

impl Pd {
    /// Allocates one on `device`.
    pub(crate) fn new(device: &Device) -> Result<Arc<Self>> {
        // SAFETY: The device is registered.
        let raw = created(|| unsafe { bindings::ib_alloc_pd(device.as_raw()) })?;

        // INVARIANT: It was just allocated there.
        mem::arc(Self {
            raw,
            device: device.clone(),
        })
    }

    /// Its device.
    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_pd {
        self.raw.as_ptr()
    }

    /// The key for local access by DMA address.
    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: The domain is live, and the field never changes.
        unsafe { (*self.as_raw()).local_dma_lkey }
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: The domain is live, and everything made in it held a reference to `self`.
        unsafe { bindings::ib_dealloc_pd(self.as_raw()) };
    }
}

/// Runs a verb that returns an object or an error pointer, without starting I/O.
#[cfg_attr(ko2iblnd_test, track_caller)]
pub(super) fn created<T>(verb: impl FnOnce() -> *mut T) -> Result<NonNull<T>> {
    mem::allocate(|| NonNull::new(from_err_ptr(verb())?).ok_or(ENOMEM))
}

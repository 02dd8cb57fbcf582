// SPDX-License-Identifier: GPL-2.0

//! The work item of a dev.
//!
//! It looks at how things stand, every second and whenever told of a change, and brings the
//! interfaces into line. It lets go of a device that is being removed, and takes up whichever
//! device has the address when there is one again.

use super::{binding::Unbound, trouble::Trouble, Control, Dev, DevUser};
use crate::{
    os::{
        log,
        net::{Link, Observer},
        time::Time,
        work::{self, Task, WorkQueue},
    },
    proto::health::{Cause, Fault},
};
use kernel::{
    sync::{atomic::Full, Arc},
    workqueue::WorkItem,
};

const TICK_MS: u64 = 1000;
/// How often the link and the device are looked at when nothing is said to have changed.
const CHECK_MS: u64 = 10_000;

impl<I: DevUser> Dev<I> {
    /// Leaves a device that is going, has failed or no longer has the address.
    fn leave_device(self: &Arc<Self>) {
        let mut control = self.control.lock();
        let Ok(old) = &control.binding else { return };
        let (removed, broken) = (old.hca.device().is_removed(), old.hca.is_broken());

        if !removed && !broken && !self.has_moved(old) {
            return;
        }
        log::problem!("{}: leaving RDMA device {}", self.name(), old.hca.device());
        let (why, cause) = match broken {
            true => (Unbound::DeviceFailed, Cause::Adapter(Fault::Device)),
            false => (Unbound::Leaving, Cause::DeviceGone),
        };
        control.binding = Err(why);
        if broken {
            // Closing takes seconds, in which the upper layer can already use its other rails.
            self.judge_link(&control);
        }
        drop(control);

        for interface in self.interfaces() {
            if broken {
                interface.context().faults.count(Fault::Device);
            }
            interface.detach(cause, !removed && !broken);
        }
    }

    /// Takes up the device that has the address, unless it has one.
    fn take_up_device(self: &Arc<Self>, control: &mut Control<I>) {
        if control.binding.is_err() {
            control.binding = self.bind();
            if let Ok(new) = &control.binding {
                log::problem!("{}: now on RDMA device {}", self.name(), new.hca.device());
            }
        }

        // These have no connections, so nothing here waits for one.
        for interface in self.interfaces().filter(|it| !it.is_attached()) {
            let attached = control
                .binding
                .as_ref()
                .map(|new| interface.attach(&new.hca));

            if !matches!(attached, Ok(Ok(()))) {
                interface.detach(Cause::DeviceGone, false);
            }
        }
    }

    /// Tells the upper layers if the link has become usable or unusable, and logs each new reason.
    pub(super) fn judge_link(&self, control: &Control<I>) {
        let link = self.find_link();
        let attached = self.interfaces().all(|it| it.is_attached());
        let trouble = match (link, &control.binding) {
            (None, _) => Some(Trouble::NoNetdev),
            (Some(link), _) if !link.up => Some(Trouble::LinkDown),
            (Some(link), _) if !link.has_address => Some(Trouble::Unbound(Unbound::NoAddress)),
            (_, Err(why)) => Some(Trouble::Unbound(*why)),
            (_, Ok(on)) if !on.hca.device().is_active(on.hca.port) => Some(Trouble::PortDown),
            _ if !attached => Some(Trouble::NoPools),
            _ => None,
        };

        let mut view = self.view.lock();
        view.link = link.unwrap_or(Link::absent(view.link.name));
        let before = core::mem::replace(&mut view.trouble, trouble);
        drop(view);

        match (before, trouble) {
            _ if before == trouble => return,
            // The first sign may not be the cause: a failed device's port is down, too.
            (Some(_), Some(trouble)) => {
                log::problem!("{} is still unusable: {trouble}", self.name());
                return;
            }
            (None, Some(trouble)) => log::problem!("{} is unusable: {trouble}", self.name()),
            (_, None) => log::problem!("{} is usable again", self.name()),
        }
        for interface in self.interfaces() {
            interface.link_changed(trouble.is_none());
        }
    }

    fn check(self: &Arc<Self>) {
        self.leave_device();

        let mut control = self.control.lock();
        if control.subscription.is_some() {
            self.take_up_device(&mut control);
            self.judge_link(&control);
        }
    }
}

impl<I: DevUser> WorkItem for Dev<I> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let _running = this.running.lock();
        let mut control = this.control.lock();
        let now = Time::now();

        if control.subscription.is_none() {
            return;
        }
        let due =
            this.changed.xchg(false, Full) || now >= control.next_check || this.link().1.is_some();
        if due {
            control.next_check = now.after(CHECK_MS);
        }
        drop(control);

        if due {
            this.check();
        }
        for interface in this.interfaces() {
            interface.tick(now);
        }
        work::arm(&this, now.after(TICK_MS));
    }
}

impl<I: DevUser> Task for Dev<I> {
    fn queue(&self) -> &WorkQueue {
        &self.workqueues.devs
    }
}

impl<I: DevUser> Observer for Dev<I> {
    fn network_changed(this: &Arc<Self>) {
        this.schedule_check();
    }
}

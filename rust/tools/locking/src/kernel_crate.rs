// SPDX-License-Identifier: GPL-2.0

//! What the pool uses of the `kernel` crate. Values are made in place of initializers.

pub mod prelude {
    pub(crate) use super::{pin_init, pin_init as try_pin_init};
    pub use o2ib_pin_data::pin_data;

    #[derive(Clone, Copy, Debug)]
    pub struct Error(i32);

    impl Error {
        pub fn to_errno(self) -> i32 {
            self.0
        }
    }

    pub type Result<T = (), E = Error> = std::result::Result<T, E>;

    pub const ENOMEM: Error = Error(-12);
    pub const ENODEV: Error = Error(-19);
    pub const GFP_KERNEL: () = ();

    pub struct KBox<T>(Box<T>);
    pub struct Room;

    impl KBox<()> {
        pub fn new_uninit((): ()) -> Result<Room> {
            Ok(Room)
        }
    }

    impl Room {
        pub fn write<T>(self, value: T) -> KBox<T> {
            KBox(Box::new(value))
        }
    }

    impl<T> KBox<T> {
        pub fn into_inner(this: Self) -> T {
            *this.0
        }
    }

    impl<T> std::ops::Deref for KBox<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    impl<T> std::ops::DerefMut for KBox<T> {
        fn deref_mut(&mut self) -> &mut T {
            &mut self.0
        }
    }
}

pub mod sync {
    pub use std::sync::Arc;

    pub struct SpinLock<T>(pub loom::sync::Mutex<T>);

    impl<T> SpinLock<T> {
        pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }
}

pub mod time {
    pub fn msecs_to_jiffies(millis: usize) -> usize {
        millis
    }
}

pub mod workqueue {
    pub type Work<T, const ID: u64> = std::marker::PhantomData<fn(T)>;
    pub type DelayedWork<T, const ID: u64> = Work<T, ID>;

    pub trait WorkItem<const ID: u64> {
        type Pointer;

        fn run(this: Self::Pointer);
    }

    pub trait HasWork<T, const ID: u64> {}

    impl<T, const ID: u64> HasWork<T, ID> for T {}
}

macro_rules! pin_init {
    ($type:ident { $($fields:tt)* }) => {
        pin_init!(@ $type [] $($fields)*)
    };
    (@ $type:ident [$($done:tt)*]) => {
        $type { $($done)* }
    };
    (@ $type:ident [$($done:tt)*] $field:ident, $($rest:tt)*) => {
        pin_init!(@ $type [$($done)* $field,] $($rest)*)
    };
    (@ $type:ident [$($done:tt)*] $field:ident <- $value:expr, $($rest:tt)*) => {
        pin_init!(@ $type [$($done)* $field: $value,] $($rest)*)
    };
    (@ $type:ident [$($done:tt)*] $field:ident: $value:expr, $($rest:tt)*) => {
        pin_init!(@ $type [$($done)* $field: $value,] $($rest)*)
    };
}

macro_rules! new_spinlock {
    ($value:expr) => {
        $crate::sync::SpinLock(loom::sync::Mutex::new($value))
    };
}

macro_rules! new_work {
    ($name:literal) => {
        std::marker::PhantomData
    };
}

macro_rules! impl_has_work {
    ($($any:tt)*) => {};
}

pub(crate) use {impl_has_work, impl_has_work as impl_has_delayed_work};
pub(crate) use {new_spinlock, new_work, new_work as new_delayed_work, pin_init};

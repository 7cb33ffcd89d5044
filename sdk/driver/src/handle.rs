//! Objects that a driver makes and the runtime only holds.

use std::any::Any;
use std::sync::Arc;

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// The runtime gives it only to the driver that made it, and keeps it until every command
        /// that names it is reported. The last clone may be dropped on any thread, which must not
        /// block.
        #[derive(Clone, Debug)]
        pub struct $name(Arc<dyn Any + Send + Sync>);

        impl $name {
            /// Wraps a driver's own object.
            pub fn new<T: Any + Send + Sync>(object: T) -> Self {
                Self(Arc::new(object))
            }

            /// The driver's own object.
            ///
            /// # Panics
            ///
            /// If it is not a `T`, which is a bug in Millstream.
            pub fn get<T: Any>(&self) -> &T {
                self.0.downcast_ref().expect("a handle goes back to the driver that made it")
            }
        }
    };
}

handle! {
    /// A kernel that is loaded and ready to launch.
    Program
}

handle! {
    /// A graph in the driver's own form.
    Graph
}

handle! {
    /// A place for one reading of the device's clock.
    Timestamp
}

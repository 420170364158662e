//! `Debug` where the derived form would be unreadable, or would show too much.

/// Makes `Debug` print what `Display` does. For an error, that is what a `main` which returns it shows.
macro_rules! debug_as_display {
    ($($shown:ty),+) => {$(
        impl std::fmt::Debug for $shown {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    )+};
}

/// Makes `Debug` print only a type's name, where its fields are user code or may hold a record's data.
macro_rules! debug_as_name {
    ($name:ident $(<$($parameter:tt),+>)?) => {
        impl$(<$($parameter),+>)? std::fmt::Debug for $name$(<$($parameter),+>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

pub(crate) use {debug_as_display, debug_as_name};

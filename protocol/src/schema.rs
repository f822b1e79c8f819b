//! How a type is stored and sent, declared apart from the struct in memory.
//!
//! Postcard has no field names and no optional fields, so the order and the types of the fields and
//! variants *are* the format. A schema repeats them, in a module that is named for the format that
//! introduced it. The struct in memory may then be reordered freely, and any other change to it
//! stops the build until the schema says what happens to the bytes.

/// Implements `Serialize` and `Deserialize` for types in scope, by the definitions given.
///
/// A released schema never changes, except that an enum may gain variants at its end. A field that
/// exists only in memory is marked `#[serde(skip)]`, and is read back as its default.
#[macro_export]
macro_rules! schema {
    () => {};
    (struct $name:ident($field:ty); $($rest:tt)*) => {
        impl ::serde::Serialize for $name {
            fn serialize<S: ::serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                <$field as ::serde::Serialize>::serialize(&self.0, to)
            }
        }

        impl<'de> ::serde::Deserialize<'de> for $name {
            fn deserialize<D: ::serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                <$field as ::serde::Deserialize>::deserialize(from).map(Self)
            }
        }

        $crate::schema!($($rest)*);
    };
    ($kind:ident $name:ident { $($body:tt)* } $($rest:tt)*) => {
        const _: () = {
            type InMemory = $name;

            #[derive(::serde::Serialize, ::serde::Deserialize)]
            #[serde(remote = "InMemory")]
            $kind Schema { $($body)* }

            impl ::serde::Serialize for InMemory {
                fn serialize<S: ::serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                    Schema::serialize(self, to)
                }
            }

            impl<'de> ::serde::Deserialize<'de> for InMemory {
                fn deserialize<D: ::serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                    Schema::deserialize(from)
                }
            }
        };

        $crate::schema!($($rest)*);
    };
}

#[cfg(test)]
mod tests {
    #[derive(Debug, PartialEq)]
    struct Pair {
        cached: u8,
        second: u8,
        first: Side,
    }

    #[derive(Debug, PartialEq)]
    enum Side {
        Right(u8),
        Left,
    }

    schema! {
        struct Pair { first: Side, second: u8, #[serde(skip)] cached: u8 }
        enum Side { Left, Right(u8) }
    }

    #[test]
    fn the_bytes_follow_the_schema_and_not_the_order_in_memory() {
        let bytes = postcard::to_stdvec(&Pair { cached: 9, second: 8, first: Side::Right(7) });
        assert_eq!(bytes.as_deref(), Ok(&[1, 7, 8][..]));
        let read = postcard::from_bytes(&[0, 8]);
        assert_eq!(read, Ok(Pair { cached: 0, second: 8, first: Side::Left }));
    }
}

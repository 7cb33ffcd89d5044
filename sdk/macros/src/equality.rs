//! Spells out a derived `PartialEq`, so that kernels compare each field by that field's own `==`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Fields, ItemImpl, Path, Token, parse_quote};

/// What the type's `#[derive(PartialEq)]` stands for, if it has one.
pub(crate) fn derived(definition: &DeriveInput) -> Option<ItemImpl> {
    definition.attrs.iter().find(|attr| derives_partial_eq(attr))?;
    let arms = match &definition.data {
        Data::Struct(data) => vec![arm(&quote!(Self), &data.fields)],
        Data::Enum(data) => {
            let each = |syn::Variant { ident, fields, .. }: &_| arm(&quote!(Self::#ident), fields);
            data.variants.iter().map(each).collect()
        }
        Data::Union(_) => return None,
    };
    let (name, mut generics) = (&definition.ident, definition.generics.clone());
    for param in generics.type_params_mut() {
        param.bounds.push(parse_quote!(::core::cmp::PartialEq));
    }
    let (generics, arguments, bounds) = generics.split_for_impl();
    Some(parse_quote! {
        impl #generics PartialEq for #name #arguments #bounds {
            fn eq(&self, __other: &Self) -> bool {
                match (self, __other) { #(#arms)* _ => false }
            }
        }
    })
}

fn derives_partial_eq(attr: &Attribute) -> bool {
    let paths = attr.parse_args_with(Punctuated::<Path, Token![,]>::parse_terminated);
    let is_it = |path: &Path| path.segments.last().is_some_and(|last| last.ident == "PartialEq");
    attr.path().is_ident("derive") && paths.is_ok_and(|paths| paths.iter().any(is_it))
}

/// Compares two values that were both made by `constructor`.
fn arm(constructor: &TokenStream, fields: &Fields) -> TokenStream {
    let members = Vec::from_iter(fields.members());
    let [left, right] = ["left", "right"]
        .map(|side| Vec::from_iter((0..fields.len()).map(|n| format_ident!("__{side}{n}"))));
    let tests = fields.iter().zip(left.iter().zip(&right));
    let tests = tests.map(|(field, (a, b))| quote_spanned!(field.ty.span()=> *#a == *#b));
    quote! {
        (#constructor { #(#members: #left),* }, #constructor { #(#members: #right),* }) => {
            true #(&& #tests)*
        }
    }
}

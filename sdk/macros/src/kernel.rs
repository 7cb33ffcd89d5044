//! `#[kernel]`: turns a function into one that builds a `Call`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, FnArg, ItemFn, Lifetime, Pat, PatType, ReturnType, Type, parse_quote};

use crate::body::{self, Owner};
use crate::{kernel_lints, no_lints, support};

/// What one parameter adds to each part of the expansion.
struct Parameter {
    declaration: TokenStream,
    description: TokenStream,
    push: TokenStream,
}

pub(crate) fn expand(mut function: ItemFn) -> TokenStream {
    let (support, no_lints, kernel_lints) = (support(), no_lints(), kernel_lints());
    let call = Ident::new("call", Span::mixed_site());
    let lifetime = Lifetime::new("'call", Span::call_site());

    let mut parameters = Vec::new();
    for (index, input) in function.sig.inputs.iter_mut().enumerate() {
        let parameter = match input {
            FnArg::Typed(typed) => parameter(typed, index, &call, &lifetime),
            FnArg::Receiver(receiver) => Err(Error::new_spanned(
                receiver,
                "a kernel can't take `self`: make it a free function that takes the value",
            )),
        };
        match parameter {
            Ok(parameter) => parameters.push(parameter),
            Err(error) => return error.into_compile_error(),
        }
    }
    if let ReturnType::Type(_, ty) = &function.sig.output
        && !matches!(&**ty, Type::Tuple(tuple) if tuple.elems.is_empty())
    {
        let message = "a kernel returns nothing: write its results to a `&mut [T]` parameter";
        return Error::new_spanned(ty, message).into_compile_error();
    }

    let ItemFn { attrs, vis, sig, block } = &function;
    let instance = body::describe(sig, block, Owner::Kernel);
    let (name, inputs) = (&sig.ident, &sig.inputs);
    let text = name.unraw().to_string();

    let mut generics = sig.generics.clone();
    generics.params.insert(0, parse_quote!(#lifetime));
    for param in sig.generics.type_params().map(|param| &param.ident) {
        let bound = quote!(#param: 'static);
        generics.make_where_clause().predicates.push(parse_quote!(#bound));
    }
    let (generics, _, bounds) = generics.split_for_impl();

    let declarations = parameters.iter().map(|parameter| &parameter.declaration);
    let descriptions = parameters.iter().map(|parameter| &parameter.description);
    let pushes = parameters.iter().map(|parameter| &parameter.push);
    quote! {
        #(#attrs)*
        #[allow(clippy::too_many_arguments, clippy::multiple_bound_locations)]
        #vis fn #name #generics(#(#declarations),*) -> ::millstream::Call<#lifetime> #bounds {
            #kernel_lints
            let _ = |#inputs| -> () #block;

            #no_lints
            let #call = {
                enum __Name {}
                impl #support::Named for __Name {
                    const NAME: &'static str = #text;
                }
                let #call = #support::call::<__Name, _>(|| {
                    (#instance, #support::Vec::from([#(#descriptions),*]))
                });
                #(#pushes)*
                #call
            };
            #call
        }
    }
}

/// Reads a parameter, and takes its `#[out]` off.
fn parameter(
    typed: &mut PatType,
    index: usize,
    call: &Ident,
    lifetime: &Lifetime,
) -> syn::Result<Parameter> {
    let support = support();
    let out = typed.attrs.iter().position(|attr| attr.path().is_ident("out"));
    let out = out.map(|position| typed.attrs.remove(position));
    // The name is for documentation. Its hygiene hides it from the body, and from lints on names.
    let name = match &*typed.pat {
        Pat::Ident(binding) => {
            let mut name = binding.ident.clone();
            name.set_span(Span::mixed_site());
            if name == *call { Ident::new("call_", name.span()) } else { name }
        }
        _ => Ident::new(&format!("argument_{index}"), Span::mixed_site()),
    };
    let slice = match ungroup(&typed.ty) {
        Type::Reference(reference) => match ungroup(&reference.elem) {
            Type::Slice(slice) => Some((&slice.elem, reference.mutability)),
            _ => {
                let message = "a kernel's only references are `&[T]` and `&mut [T]`: \
                               take a slice, or take this by value";
                return Err(Error::new_spanned(reference, message));
            }
        },
        _ => None,
    };
    if let Some(out) = &out
        && !matches!(slice, Some((_, Some(_))))
    {
        return Err(Error::new_spanned(out, "`#[out]` belongs on a `&mut [T]` parameter"));
    }
    let (ty, out) = (&typed.ty, out.is_some());
    let allow = quote!(#[allow(non_snake_case)]);
    Ok(match slice {
        Some((element, mutability)) => {
            let mutable = mutability.is_some();
            Parameter {
                declaration: quote! {
                    #allow #name: &#lifetime #mutability ::millstream::Slice<#element>
                },
                description: quote!(#support::slice_parameter::<#element>(#mutable)),
                push: if mutable {
                    quote!(let #call = #call.__slice_mut(#name, #out);)
                } else {
                    quote!(let #call = #call.__slice(#name);)
                },
            }
        }
        None => Parameter {
            declaration: quote!(#allow #name: #ty),
            description: quote!(#support::value_parameter::<#ty>()),
            push: quote_spanned!(ty.span()=> let #call = #support::push::<#ty>(#call, &#name);),
        },
    })
}

fn ungroup(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungroup(&group.elem),
        Type::Paren(paren) => ungroup(&paren.elem),
        _ => ty,
    }
}

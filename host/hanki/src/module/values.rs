//! The wire form to and from Wasmtime's dynamic values, for functions that have only their WIT types.

use hanki_abi::wire::{Reader, WireError, write_count};
use hanki_abi::wit::is_unit;
use wasmtime::component::{Func, Type, Val};

use super::Instance;
use crate::error::Stop;
use crate::{Data, Encode};

const NOT_DATA: WireError = WireError::Malformed("a type is not plain data");

/// Calls a typed export with arguments in wire form, and gives its reply in wire form.
pub(super) fn call(instance: &mut Instance, function: Func, arguments: &[u8]) -> wasmtime::Result<Vec<u8>> {
    let ty = function.ty(&instance.store);
    let reader = Reader::new(arguments, instance.state().owner.room());
    let params: Vec<Val> =
        reader.whole(|reader| ty.params().map(|(_, ty)| read(reader, &ty)).collect()).map_err(Stop::from)?;
    let mut results = vec![Val::Bool(false); ty.results().len()];
    instance.call_dynamic(function, &params, &mut results)?;
    let mut reply = Vec::new();
    write_optional(results.first(), ty.results().next(), &mut reply).map_err(Stop::from)?;
    Ok(reply)
}

pub(super) fn read(reader: &mut Reader, ty: &Type) -> Result<Val, WireError> {
    reader.charge(size_of::<Val>())?;
    let name = |reader: &mut Reader, name: Option<&str>| {
        let name = name.ok_or(NOT_DATA)?;
        reader.charge(name.len()).map(|()| name.to_owned())
    };
    Ok(match ty {
        Type::Bool => Val::Bool(Data::read(reader)?),
        Type::S8 => Val::S8(Data::read(reader)?),
        Type::S16 => Val::S16(Data::read(reader)?),
        Type::S32 => Val::S32(Data::read(reader)?),
        Type::S64 => Val::S64(Data::read(reader)?),
        Type::U8 => Val::U8(Data::read(reader)?),
        Type::U16 => Val::U16(Data::read(reader)?),
        Type::U32 => Val::U32(Data::read(reader)?),
        Type::U64 => Val::U64(Data::read(reader)?),
        Type::Float32 => Val::Float32(Data::read(reader)?),
        Type::Float64 => Val::Float64(Data::read(reader)?),
        Type::String => Val::String(Data::read(reader)?),
        Type::Char => {
            Val::Char(reader.string()?.parse().map_err(|_| WireError::Malformed("a `char` is not one character"))?)
        }
        Type::List(list) => {
            let element = list.ty();
            Val::List((0..reader.count()?).map(|_| read(reader, &element)).collect::<Result<_, _>>()?)
        }
        Type::Tuple(tuple) => Val::Tuple(tuple.types().map(|part| read(reader, &part)).collect::<Result<_, _>>()?),
        Type::Record(record) => {
            let fields = record.fields().map(|field| Ok((name(reader, Some(field.name))?, read(reader, &field.ty)?)));
            Val::Record(fields.collect::<Result<_, _>>()?)
        }
        Type::Option(option) if reader.tag(2)? == 1 => Val::Option(Some(Box::new(read(reader, &option.ty())?))),
        Type::Option(_) => Val::Option(None),
        Type::Result(result) if reader.tag(2)? == 1 => {
            Val::Result(Err(read_optional(reader, result.err())?.map(Box::new)))
        }
        Type::Result(result) => Val::Result(Ok(read_optional(reader, result.ok())?.map(Box::new))),
        Type::Variant(variant) => {
            let case = variant.cases().nth(reader.tag(variant.cases().len())?).ok_or(NOT_DATA)?;
            Val::Variant(name(reader, Some(case.name))?, case.ty.map(|ty| read(reader, &ty).map(Box::new)).transpose()?)
        }
        Type::Enum(cases) => {
            let position =
                if is_unit(cases.names()) { reader.unit().map(|()| 0)? } else { reader.tag(cases.names().len())? };
            Val::Enum(name(reader, cases.names().nth(position))?)
        }
        Type::Flags(flags) => {
            let set = (0..reader.count()?).map(|_| {
                let position = reader.charge(size_of::<String>()).and_then(|()| reader.tag(flags.names().len()))?;
                name(reader, flags.names().nth(position))
            });
            Val::Flags(set.collect::<Result<_, _>>()?)
        }
        _ => return Err(NOT_DATA),
    })
}

/// Reads a function's result or a side of a `result`, where WIT writes `()` as nothing.
pub(super) fn read_optional(reader: &mut Reader, ty: Option<Type>) -> Result<Option<Val>, WireError> {
    match ty {
        Some(ty) => read(reader, &ty).map(Some),
        None => reader.unit().map(|()| None),
    }
}

pub(super) fn write(value: &Val, ty: &Type, out: &mut Vec<u8>) -> Result<(), WireError> {
    match (value, ty) {
        (Val::Bool(value), _) => value.write(out),
        (Val::S8(value), _) => value.write(out),
        (Val::S16(value), _) => value.write(out),
        (Val::S32(value), _) => value.write(out),
        (Val::S64(value), _) => value.write(out),
        (Val::U8(value), _) => value.write(out),
        (Val::U16(value), _) => value.write(out),
        (Val::U32(value), _) => value.write(out),
        (Val::U64(value), _) => value.write(out),
        (Val::Float32(value), _) => value.write(out),
        (Val::Float64(value), _) => value.write(out),
        (Val::String(value), _) => value.write(out),
        (Val::Char(value), _) => value.to_string().write(out),
        (Val::List(items), Type::List(list)) => {
            write_count(items.len(), out);
            let element = list.ty();
            items.iter().try_for_each(|item| write(item, &element, out))?;
        }
        (Val::Tuple(parts), Type::Tuple(tuple)) => {
            parts.iter().zip(tuple.types()).try_for_each(|(part, ty)| write(part, &ty, out))?
        }
        (Val::Record(fields), Type::Record(record)) => {
            fields.iter().zip(record.fields()).try_for_each(|((_, value), field)| write(value, &field.ty, out))?;
        }
        (Val::Option(inner), Type::Option(option)) => {
            write_count(inner.is_some().into(), out);
            inner.iter().try_for_each(|inner| write(inner, &option.ty(), out))?;
        }
        (Val::Result(side), Type::Result(result)) => {
            write_count(side.is_err().into(), out);
            match side {
                Ok(value) => write_optional(value.as_deref(), result.ok(), out)?,
                Err(error) => write_optional(error.as_deref(), result.err(), out)?,
            }
        }
        (Val::Variant(name, payload), Type::Variant(variant)) => {
            let (position, case) = variant.cases().enumerate().find(|(_, case)| case.name == name).ok_or(NOT_DATA)?;
            write_count(position, out);
            payload.iter().zip(case.ty).try_for_each(|(payload, ty)| write(payload, &ty, out))?;
        }
        (Val::Enum(_), Type::Enum(cases)) if is_unit(cases.names()) => ().write(out),
        (Val::Enum(name), Type::Enum(cases)) => {
            write_count(cases.names().position(|case| case == name).ok_or(NOT_DATA)?, out)
        }
        (Val::Flags(set), Type::Flags(flags)) => {
            let positions = (0u32..).zip(flags.names()).filter(|(_, flag)| set.iter().any(|name| name == flag));
            positions.map(|(position, _)| position).collect::<Vec<_>>().write(out);
        }
        _ => return Err(NOT_DATA),
    }
    Ok(())
}

fn write_optional(value: Option<&Val>, ty: Option<Type>, out: &mut Vec<u8>) -> Result<(), WireError> {
    match value.zip(ty) {
        Some((value, ty)) => write(value, &ty, out)?,
        None => ().write(out),
    }
    Ok(())
}

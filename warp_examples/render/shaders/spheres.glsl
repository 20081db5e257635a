// A sphere is a square that faces the eye, with the sphere traced inside it: a point sprite, or with
// QUADS two triangles, which may be any size. The square lies in front of its sphere, so the true
// depth is never nearer, and hidden spheres can be rejected before they are shaded. With DOTS a
// sphere is only a pixel or two, so it is a plain dot.
#ifdef VERTEX
layout(location = 0) in vec4 point;  // position and radius
layout(location = 1) in float value;
uniform mat4 view;
uniform vec2 value_range;
uniform sampler2D palette;
#ifndef DOTS
flat out vec4 sphere;
#endif
flat out vec3 color;

void main() {
    vec3 centre = (view * vec4(point.xyz, 1.0)).xyz;
    float pixel = -2.0 * centre.z / (focal.y * resolution.y);
    float radius = max(point.w, 0.72 * pixel);  // so that it covers at least one pixel's centre
    float shade = clamp((value - value_range.x) / (value_range.y - value_range.x), 0.0, 1.0);
    color = textureLod(palette, vec2(0.002 + 0.996 * shade, 0.5), 0.0).rgb;
#ifdef DOTS
    gl_PointSize = 2.0 * radius / pixel;
    gl_Position = project(centre * (1.0 + 0.5 * radius / centre.z));
#else
    sphere = vec4(centre, radius);
    vec3 front = centre * (1.0 + radius / centre.z);
    float half_side = radius * length(centre) / -centre.z;
    if (-front.z < clip.x) front.z = 1.0;  // too near the eye: clipped away whole
#ifdef QUADS
    front.xy += half_side * (2.0 * vec2(gl_VertexID & 1, gl_VertexID >> 1) - 1.0);
#else
    gl_PointSize = half_side * focal.y * resolution.y / -front.z;
#endif
    gl_Position = project(front);
#endif
}
#elif defined(DOTS)
flat in vec3 color;
out vec4 result;

void main() { result = vec4(0.88 * color, 1.0); }
#else
#if defined(GL_ARB_conservative_depth) && !defined(GLOW)
layout(depth_greater) out float gl_FragDepth;
#endif
flat in vec4 sphere;
flat in vec3 color;
uniform float brightness;
out vec4 result;

void main() {
    vec3 ray = normalize(ray_through(gl_FragCoord.xy));
    float along = dot(ray, sphere.xyz);
    vec3 miss = (along * ray - sphere.xyz) / sphere.w;
    float inside = 1.0 - dot(miss, miss);
    if (inside < 0.0) discard;
#ifdef GLOW
    result = vec4(color * brightness * inside * inside, 1.0);
#else
    float facing = sqrt(inside);
    vec3 normal = miss - facing * ray;
    gl_FragDepth = max(gl_FragCoord.z, depth_of((facing * sphere.w - along) * ray.z));
    float lit = max(dot(normal, LIGHT), 0.0);
    float gloss = pow(max(dot(normal, normalize(LIGHT - ray)), 0.0), 36.0);
    result = vec4(color * (0.42 + 0.10 * normal.y + 0.62 * lit) + 0.22 * gloss, 1.0);
#endif
}
#endif
